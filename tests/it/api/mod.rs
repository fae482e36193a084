//! The HTTP API and the SQL function, called as a service in another language calls them.

mod access;
mod contract;
mod memory;
pub mod memory_cap;
mod runs;
mod sql;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::Value;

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
