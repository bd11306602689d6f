apiVersion: v2
name: pacer-scale-set
description: One scale set of GitHub Actions runners, run by Pacer
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [github-actions, runners]
