//! The control plane that all tests of a binary share, and private ones.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use anyhow::Result;
use pacer_testbed::{
    control_plane::{Access, ControlPlane, Options},
    node::{Kubelet, NodeSpec},
};
use tokio::{
    runtime::{Builder, Runtime},
    sync::{Mutex, MutexGuard, OnceCell, OwnedSemaphorePermit, Semaphore},
};

use crate::OrFail;

/// Each private control plane takes most of a core for some seconds, and half a gigabyte.
const PRIVATE_CLUSTERS_AT_ONCE: usize = 2;

/// Runs the nodes and the simulated GitHubs, so that they outlive a test's runtime and do not stall with it.
pub(crate) static BACKGROUND: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().or_fail("making a runtime"));

/// Runs a future on the background runtime.
pub(crate) async fn in_background<T: Send + 'static, F: Future<Output = T>>(
    make: impl FnOnce() -> F + Send + 'static,
) -> T {
    BACKGROUND.spawn_blocking(|| BACKGROUND.block_on(make())).await.or_fail("a background task")
}

pub fn repository_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate lies two folders below the root")
}

fn crds() -> Vec<PathBuf> {
    vec![repository_root().join("crds")]
}

pub struct Cluster {
    pub access: Access,
    _kubelet: Option<Kubelet>,
    plane: Option<Mutex<ControlPlane>>,
    /// Held by a private cluster.
    turn: Option<OwnedSemaphorePermit>,
}

impl Cluster {
    /// Started on first use, with the CRDs. With `PACER_E2E_CLUSTER=DIR`, it is the one of `testbed up DIR`.
    pub async fn shared() -> Arc<Self> {
        static SHARED: OnceCell<Result<Arc<Cluster>, String>> = OnceCell::const_new();
        let start = async || match std::env::var_os("PACER_E2E_CLUSTER").filter(|dir| !dir.is_empty()) {
            Some(dir) => {
                let access = Access::of_testbed(Path::new(&dir))?;
                access.install_crds(&crds()).await?;
                Ok(Self { access, _kubelet: None, plane: None, turn: None })
            }
            None => Self::start(Options { audit: true, crds: crds(), ..Options::default() }).await,
        };
        let once = async || in_background(start).await.map(Arc::new).map_err(|error| format!("{error:#}"));
        SHARED.get_or_init(once).await.clone().map_err(anyhow::Error::msg).or_fail("starting the shared cluster")
    }

    /// A cluster for one test, which may break it. Waits while other tests have theirs.
    pub async fn private(with_crds: bool) -> Arc<Self> {
        Self::private_with(with_crds, Vec::new()).await
    }

    pub(crate) async fn private_with(with_crds: bool, extra_api_server_flags: Vec<String>) -> Arc<Self> {
        static TURNS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| Arc::new(Semaphore::new(PRIVATE_CLUSTERS_AT_ONCE)));
        let turn = TURNS.clone().acquire_owned().await.ok();
        let crds = if with_crds { crds() } else { Vec::new() };
        let options = Options { audit: true, crds, extra_api_server_flags, ..Options::default() };
        let cluster = in_background(|| Self::start(options)).await.or_fail("starting a private cluster");
        Arc::new(Self { turn, ..cluster })
    }

    async fn start(options: Options) -> Result<Self> {
        let plane = ControlPlane::start(options).await?;
        let client = plane.client().await?;
        let kubelet = Kubelet::start(client.clone(), None);
        futures::future::try_join_all(NodeSpec::defaults().iter().map(|node| node.create(&client))).await?;
        Ok(Self { access: plane.access().clone(), _kubelet: Some(kubelet), plane: Some(Mutex::new(plane)), turn: None })
    }

    pub fn is_private(&self) -> bool {
        self.turn.is_some()
    }

    /// The processes of a private cluster.
    pub async fn control_plane(&self) -> MutexGuard<'_, ControlPlane> {
        self.plane.as_ref().filter(|_| self.is_private()).expect("only a private cluster may be disturbed").lock().await
    }

    /// Kills the API server of a private cluster, and waits until its successor is ready.
    pub async fn restart_api_server(&self) {
        self.control_plane().await.start_api_server().await.or_fail("restarting the API server");
    }

    /// Installs the repository's CRDs in a private cluster, and lets its controller manager see them.
    pub async fn install_crds(&self) {
        self.access.install_crds(&crds()).await.or_fail("installing the CRDs");
        self.control_plane().await.restart_controller_manager().or_fail("restarting the controller manager");
    }
}
