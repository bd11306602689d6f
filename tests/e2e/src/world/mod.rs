//! What one test owns: a namespace, a simulated GitHub, credentials and an operator.

mod checks;
mod objects;
mod teardown;

use std::{
    path::{Path, PathBuf},
    process::Output,
    sync::Arc,
};

use kube::Client;
use pacer_testbed::{control_plane::AuditLog, faults::Fault, process::Scratch};
use parking_lot::Mutex;
use serde_json::json;

use crate::{
    Backend, Cluster, GitHub, Kind, NodeSpec, Operator, OrFail, Settings, cluster::in_background,
    operator::isolated_command,
};

/// The Secret that holds the simulated GitHub's token.
pub const CREDENTIALS: &str = "github";
/// The operators' ServiceAccounts live apart, so that deleting a test's namespace does not take its operator's.
const ACCOUNTS: &str = "pacer-e2e";

pub struct World {
    pub namespace: String,
    pub github: GitHub,
    pub operator: Arc<Operator>,
    /// An administrator's.
    pub client: Client,
    pub cluster: Arc<Cluster>,
    operators: Mutex<Vec<Arc<Operator>>>,
    launch: Launch,
    nodes: Mutex<Vec<String>>,
    audit: Option<AuditLog>,
    dir: Scratch,
}

/// The flags and variables that every operator of a world gets.
#[derive(Clone, Default)]
struct Launch {
    arguments: Vec<String>,
    env: Vec<(String, String)>,
}

#[derive(Default)]
#[must_use]
pub struct WorldBuilder {
    settings: Settings,
    launch: Launch,
    /// Whether a private cluster has the CRDs.
    private: Option<bool>,
    all_namespaces: bool,
}

impl WorldBuilder {
    pub fn backend(self, backend: Backend) -> Self {
        self.github(|settings| settings.backend = backend)
    }

    pub fn github(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Further flags for `pacer run`.
    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.launch.arguments.extend(arguments.iter().map(|argument| argument.to_string()));
        self
    }

    /// A variable for `pacer run`.
    pub fn env(mut self, key: &str, value: &str) -> Self {
        self.launch.env.push((key.to_owned(), value.to_owned()));
        self
    }

    /// A control plane of its own, which the test may restart.
    pub fn private_cluster(self) -> Self {
        Self { private: Some(true), ..self }
    }

    pub fn private_cluster_without_crds(self) -> Self {
        Self { private: Some(false), ..self }
    }

    /// Leaves out `--watch-single-namespace`. On the shared cluster, the test must name the namespaces itself.
    pub fn without_namespace_flag(self) -> Self {
        Self { all_namespaces: true, ..self }
    }

    /// Makes the world and starts its operator.
    pub async fn start(self) -> World {
        let world = self.build().await;
        world.operator.start().await;
        world
    }

    /// Makes the world, and leaves it to the test to start the operator.
    pub async fn build(self) -> World {
        let Self { settings, mut launch, private, all_namespaces } = self;
        let cluster = match private {
            Some(with_crds) => Cluster::private(with_crds).await,
            None => Cluster::shared().await,
        };
        let (namespace, dir) = (namespace_name(), Scratch::new().or_fail("making a folder"));
        let (policies, kubeconfig) = (dir.path().join("policies"), dir.path().join("kubeconfig"));
        std::fs::create_dir(&policies).or_fail("making the policy folder");
        let mut arguments = vec!["--namespace", &namespace, "--policy-dir", text(&policies)];
        if !all_namespaces {
            arguments.extend(["--watch-single-namespace", &namespace]);
        }
        launch.arguments.splice(..0, arguments.into_iter().map(str::to_owned));
        launch.env.insert(0, ("KUBECONFIG".into(), text(&kubeconfig).into()));
        let operator =
            Arc::new(Operator::new(&dir.path().join("operator"), launch.arguments.clone(), launch.env.clone()));
        let world = World {
            github: in_background(|| GitHub::start(settings)).await.or_fail("starting the simulated GitHub"),
            client: cluster.access.client().await.or_fail("making a client"),
            audit: cluster.access.audit().ok(),
            operators: Mutex::new(vec![operator.clone()]),
            nodes: Mutex::default(),
            namespace,
            operator,
            cluster,
            launch,
            dir,
        };
        world.create_namespace(&world.namespace).await;
        world.set_token(world.github.token()).await;
        world.write_operator_kubeconfig(&kubeconfig).await;
        world
    }
}

fn text(path: &Path) -> &str {
    path.to_str().expect("the temporary folder's path is UTF-8")
}

/// Starts with the test's name, which is its thread's.
fn namespace_name() -> String {
    let test = std::thread::current().name().unwrap_or("test").rsplit(':').next().unwrap_or_default().to_lowercase();
    let stem: String = test.chars().map(|it| if it.is_ascii_alphanumeric() { it } else { '-' }).take(24).collect();
    format!("{}-{:06x}", stem.trim_matches('-'), fastrand::u32(..1 << 24))
}

impl World {
    /// The default world, with its operator ready.
    pub async fn start() -> Self {
        Self::builder().start().await
    }

    pub fn builder() -> WorldBuilder {
        WorldBuilder::default()
    }

    /// The one place that decides the operator's identity and rights.
    async fn write_operator_kubeconfig(&self, path: &Path) {
        let name = &self.namespace;
        self.apply(Kind::NAMESPACE, ACCOUNTS, json!({})).await;
        self.apply(Kind::SERVICE_ACCOUNT, name, json!({"metadata": {"namespace": ACCOUNTS}})).await;
        let binding = json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": format!("system:serviceaccounts:{ACCOUNTS}")}],
        });
        self.apply(Kind::CLUSTER_ROLE_BINDING, ACCOUNTS, binding).await;
        let written = self.cluster.access.write_service_account_kubeconfig(ACCOUNTS, name, path).await;
        written.or_fail("making the operator's kubeconfig");
    }

    /// The operator's name in the audit log.
    pub fn operator_user(&self) -> String {
        format!("system:serviceaccount:{ACCOUNTS}:{}", self.namespace)
    }

    /// Makes a namespace in which pods can be created at once.
    pub async fn create_namespace(&self, name: &str) {
        self.apply(Kind::NAMESPACE, name, json!({})).await;
        self.apply(Kind::SERVICE_ACCOUNT, "default", json!({"metadata": {"namespace": name}})).await;
    }

    /// Puts a personal access token in the credentials Secret.
    pub async fn set_token(&self, token: &str) {
        self.secret(CREDENTIALS, &[("github_token", token)]).await;
    }

    /// A further replica with the same flags, not yet started.
    pub fn another_operator(&self) -> Arc<Operator> {
        let mut operators = self.operators.lock();
        let Launch { arguments, env } = self.launch.clone();
        let operator =
            Arc::new(Operator::new(&self.dir().join(format!("operator-{}", operators.len() + 1)), arguments, env));
        operators.push(operator.clone());
        operator
    }

    /// A folder for the test's own files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// The operator's `--policy-dir`.
    pub fn policy_dir(&self) -> PathBuf {
        self.dir().join("policies")
    }

    /// Sets off any fault of `testbed fault --help`, such as `"fail op=mint count=3"`. A pod needs no namespace.
    pub async fn fault(&self, line: &str) {
        let qualified = if line.contains('/') {
            line.to_owned()
        } else {
            line.replace(" pod=", &format!(" pod={}/", self.namespace))
        };
        Fault::from_line(&qualified).or_fail(line).inject(&self.github, Some(&self.client)).await.or_fail(line);
    }

    /// Adds a node that only pods of sets made with [`RunnerSet::on_own_nodes`](crate::RunnerSet::on_own_nodes) use,
    /// and returns its full name.
    pub async fn add_node(&self, name: &str, shape: impl FnOnce(NodeSpec) -> NodeSpec) -> String {
        let name = format!("{}-{name}", self.namespace);
        self.nodes.lock().push(name.clone());
        let own = NodeSpec::new(&name)
            .label(crate::fixtures::OWNER, &self.namespace)
            .taint(crate::fixtures::OWNER, &self.namespace);
        shape(own).create(&self.client).await.or_fail("adding a node");
        name
    }

    /// Runs another `pacer` command, such as `status`, as the administrator.
    pub async fn pacer(&self, arguments: &[&str]) -> Output {
        let mut command = tokio::process::Command::from(isolated_command());
        command.args(arguments).env("KUBECONFIG", &self.cluster.access.kubeconfig).kill_on_drop(true);
        command.output().await.or_fail("running pacer")
    }

    /// Runs kubectl as the administrator in the world's namespace, and returns its output or its complaint.
    pub async fn kubectl(&self, arguments: &[&str]) -> anyhow::Result<String> {
        self.cluster.access.kubectl(&[&["--namespace", &self.namespace], arguments].concat()).await
    }
}
