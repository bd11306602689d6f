//! Resolves a container's environment as a kubelet does.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::{ConfigMap, Container, EnvVarSource, Pod, Secret};
use kube::{Api, Client, ResourceExt};

pub type Env = BTreeMap<String, String>;

#[derive(Clone, Copy)]
enum Source {
    Secret,
    ConfigMap,
}

/// The error is the message of a `CreateContainerConfigError`.
pub(super) async fn resolve(client: &Client, pod: &Pod, container: &Container) -> Result<Env> {
    let mut env = Env::new();
    for from in container.env_from.iter().flatten() {
        let (source, name, optional) = match (&from.secret_ref, &from.config_map_ref) {
            (Some(secret), _) => (Source::Secret, &secret.name, secret.optional),
            (_, Some(map)) => (Source::ConfigMap, &map.name, map.optional),
            _ => continue,
        };
        let prefix = from.prefix.as_deref().unwrap_or_default();
        env.extend(
            read(client, pod, source, name, optional)
                .await?
                .into_iter()
                .map(|(key, value)| (format!("{prefix}{key}"), value)),
        );
    }
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            None => Some(expand(variable.value.as_deref().unwrap_or_default(), &env)),
            Some(from) => value_from(client, pod, from).await?,
        };
        env.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(env)
}

async fn value_from(client: &Client, pod: &Pod, from: &EnvVarSource) -> Result<Option<String>> {
    let (source, name, key, optional) = match (&from.secret_key_ref, &from.config_map_key_ref) {
        (Some(secret), _) => (Source::Secret, &secret.name, &secret.key, secret.optional),
        (_, Some(map)) => (Source::ConfigMap, &map.name, &map.key, map.optional),
        _ => return Ok(from.field_ref.as_ref().map(|field| field_of(pod, &field.field_path).unwrap_or_default())),
    };
    match read(client, pod, source, name, optional).await?.remove(key) {
        None if optional != Some(true) => bail!("couldn't find key {key} in {name}"),
        value => Ok(value),
    }
}

async fn read(client: &Client, pod: &Pod, source: Source, name: &str, optional: Option<bool>) -> Result<Env> {
    let namespace = pod.namespace().unwrap_or_default();
    let (kind, data) = match source {
        Source::Secret => {
            let secret = Api::<Secret>::namespaced(client.clone(), &namespace).get_opt(name).await?;
            let decode =
                |(key, bytes): (String, k8s_openapi::ByteString)| (key, String::from_utf8_lossy(&bytes.0).into_owned());
            ("secret", secret.map(|secret| secret.data.into_iter().flatten().map(decode).collect()))
        }
        Source::ConfigMap => {
            let map = Api::<ConfigMap>::namespaced(client.clone(), &namespace).get_opt(name).await?;
            ("configmap", map.map(|map| map.data.unwrap_or_default()))
        }
    };
    match data {
        None if optional != Some(true) => bail!("{kind} \"{name}\" not found"),
        data => Ok(data.unwrap_or_default()),
    }
}

fn field_of(pod: &Pod, path: &str) -> Option<String> {
    let key = |prefix| path.strip_prefix(prefix)?.strip_suffix("']");
    match path {
        "metadata.name" => pod.metadata.name.clone(),
        "metadata.namespace" => pod.namespace(),
        "metadata.uid" => pod.uid(),
        "spec.nodeName" => pod.spec.as_ref()?.node_name.clone(),
        "spec.serviceAccountName" => pod.spec.as_ref()?.service_account_name.clone(),
        "status.podIP" | "status.hostIP" => Some("127.0.0.1".into()),
        _ => match key("metadata.labels['") {
            Some(label) => pod.labels().get(label).cloned(),
            None => pod.annotations().get(key("metadata.annotations['")?).cloned(),
        },
    }
}

/// Replaces `$(NAME)` where the name is known, and `$$` by `$`.
fn expand(text: &str, env: &Env) -> String {
    let expand_part = |part: &str| {
        let mut pieces = part.split("$(");
        let head = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(head, |done, piece| {
            match piece.split_once(')').and_then(|(name, rest)| Some((env.get(name)?, rest))) {
                Some((value, rest)) => format!("{done}{value}{rest}"),
                None => format!("{done}$({piece}"),
            }
        })
    };
    text.split("$$").map(expand_part).collect::<Vec<_>>().join("$")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_references_are_expanded_and_the_rest_is_kept() {
        let env = Env::from([("A".to_owned(), "1".to_owned())]);
        assert_eq!(expand("$(A)-$(B)-$$(A)-$(", &env), "1-$(B)-$(A)-$(");
    }
}
