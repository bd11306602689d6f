//! The runners' connections to simulated GitHubs, with one poll for orders for each GitHub.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tokio::sync::{Semaphore, mpsc};

use crate::github::protocol::{Connect, Death, Goodbye, Order};

const TRIES: u32 = 4;

#[derive(Clone)]
pub(super) struct Links {
    http: reqwest::Client,
    requests: Arc<Semaphore>,
    by_server: Arc<Mutex<HashMap<String, Link>>>,
}

struct Link {
    mailbox: String,
    processes: HashMap<String, mpsc::UnboundedSender<Order>>,
}

#[derive(Clone)]
pub(super) struct Connection {
    links: Links,
    server: String,
    mailbox: String,
    process: String,
}

fn random_name() -> String {
    format!("{:032x}", fastrand::u128(..))
}

impl Links {
    pub fn new() -> Self {
        let requests = Arc::new(Semaphore::new(super::CONCURRENT_REQUESTS));
        Self { http: crate::loopback_client(), requests, by_server: Arc::default() }
    }

    /// The channel closes if that GitHub goes away.
    pub fn open(&self, server: &str) -> (Connection, mpsc::UnboundedReceiver<Order>) {
        let mut links = self.by_server.lock();
        let link = links.entry(server.to_owned()).or_insert_with(|| {
            let mailbox = random_name();
            tokio::spawn(self.clone().relay_orders(server.to_owned(), mailbox.clone()));
            Link { mailbox, processes: HashMap::new() }
        });
        let (process, (sender, orders)) = (random_name(), mpsc::unbounded_channel());
        link.processes.insert(process.clone(), sender);
        (Connection { links: self.clone(), server: server.to_owned(), mailbox: link.mailbox.clone(), process }, orders)
    }

    /// Runs until the link has no process left, or its GitHub is gone.
    async fn relay_orders(self, server: String, mailbox: String) {
        loop {
            let orders: Option<Vec<(String, Order)>> = self.post(&server, &format!("orders/{mailbox}"), &()).await;
            let mut links = self.by_server.lock();
            let Some(link) = links.get_mut(&server) else { return };
            if orders.as_ref().is_some_and(Vec::is_empty) {
                link.processes.retain(|_, sender| !sender.is_closed());
            }
            let Some(orders) = orders.filter(|_| !link.processes.is_empty()) else {
                links.remove(&server);
                return;
            };
            for (process, order) in orders {
                _ = link.processes.get(&process).map(|sender| sender.send(order));
            }
        }
    }

    async fn post<T: DeserializeOwned>(&self, server: &str, path: &str, body: &impl Serialize) -> Option<T> {
        for attempt in 1..=TRIES {
            match self.http.post(format!("{server}/_runner/{path}")).json(body).send().await {
                Ok(response) => return response.json().await.ok(),
                Err(_) => tokio::time::sleep(Duration::from_millis(20) * attempt).await,
            }
        }
        None
    }
}

impl Connection {
    pub fn mailbox(&self) -> String {
        self.mailbox.clone()
    }

    pub fn process(&self) -> String {
        self.process.clone()
    }

    /// `None` if GitHub cannot be reached; otherwise admission, or the code to exit with.
    pub async fn connect(&self, hello: &Connect) -> Option<Result<(), i32>> {
        let _permit = self.links.requests.acquire().await;
        self.links.post(&self.server, "connect", hello).await
    }

    pub async fn close(&self, cause: Death) {
        if let Some(link) = self.links.by_server.lock().get_mut(&self.server) {
            link.processes.remove(&self.process);
        }
        let _permit = self.links.requests.acquire().await;
        self.links.post::<()>(&self.server, "goodbye", &Goodbye { process: self.process(), cause }).await;
    }
}
