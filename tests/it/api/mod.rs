//! The HTTP API and the SQL function, called as a service in another language calls them.

mod access;
mod artifacts;
mod contract;
mod crowds;
mod memory;
pub mod memory_cap;
mod runs;
mod search;
mod shapes;
mod sql;
mod waiting;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::local::*;

struct Api(Daemon);

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    text: String,
}

impl Api {
    async fn start(local: &Local) -> Self {
        Self(local.server(&[]).await)
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        http().request(method, format!("{}{path}", self.0.url))
    }

    /// Opens a connection, and sends `text` on it.
    async fn connect(&self, text: &str) -> TcpStream {
        let address = self.0.url.trim_start_matches("http://");
        let mut stream = TcpStream::connect(address).await.unwrap();
        stream.write_all(text.as_bytes()).await.unwrap();
        stream
    }

    async fn get(&self, path: &str) -> Answer {
        send(self.request(Method::GET, path)).await
    }

    async fn post(&self, path: &str, body: impl ToString) -> Answer {
        send(self.request(Method::POST, path).body(body.to_string())).await
    }
}

async fn send(request: RequestBuilder) -> Answer {
    let response = request.send().await.unwrap();
    Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text().await.unwrap(),
    }
}

impl Answer {
    /// The body, which must have come with `status`.
    #[track_caller]
    fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    fn assert_problem(&self, status: u16, code: &str, cause: &str) {
        let problem = self.json(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert!(
            problem["status"] == status && problem["code"] == code && problem["title"].is_string(),
            "{problem}"
        );
        assert!(
            problem["detail"].as_str().unwrap().contains(cause),
            "{problem}"
        );
    }
}
