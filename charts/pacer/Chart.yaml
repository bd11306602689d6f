apiVersion: v2
name: pacer
description: The Pacer operator, which runs GitHub Actions runners on Kubernetes
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [github-actions, runners, operator]
