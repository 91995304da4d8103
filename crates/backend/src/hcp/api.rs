//! Requests to the API of HCP Terraform, within its limit of 30 a second.

use std::sync::Mutex;
use std::time::Duration;

use backon::{ConstantBuilder, Retryable};
use reqwest::{Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tfleet_base::error::Result;
use tfleet_base::{error, json};
use tokio::time::Instant;
use url::Url;

use crate::http;
use crate::http::Tls;

/// With the burst, no second has more than 29.
const BETWEEN_REQUESTS: Duration = Duration::from_millis(40);
/// One read of a state need not wait.
const BURST: u32 = 3;

/// When the next request would be sent if there were no burst. The limit is the user's, so all sources share it.
static NEXT_TURN: Mutex<Option<Instant>> = Mutex::new(None);

pub type Query = Vec<(String, String)>;

pub struct Api<'a> {
    client: reqwest::Client,
    token: &'a SecretString,
    pub base: Url,
}

impl<'a> Api<'a> {
    /// `known` is the API's address, if the host need not be asked for it.
    pub async fn connect(host: &str, known: Option<&str>, token: &'a SecretString) -> Result<Self> {
        let client = Tls::default().client("https://")?;
        let invalid = |error| error!("the address of {host} is invalid: {error}"; "correct `hostname`");
        let discovery = Url::parse(&format!("https://{host}/.well-known/terraform.json")).map_err(invalid)?;
        let api = match known {
            Some(api) => api.to_owned(),
            None => {
                wait_for_turn().await;
                let services: Value = http::json(client.get(discovery.clone())).await?.unwrap_or_default();
                let api = address_among(&services);
                api.ok_or_else(|| error!("{host} does not offer the HCP Terraform API"; "correct `hostname`"))?
            }
        };
        let base = discovery.join(&api).map_err(invalid)?;
        Ok(Self { client, token, base })
    }

    /// The token goes only to the API's own host. A download elsewhere has a signed address.
    pub async fn get(&self, url: &Url) -> Result<Response> {
        let request = || self.client.get(url.clone());
        if url.origin() != self.base.origin() {
            return http::exchange(request()).await;
        }
        // The outer error is the pause that the server asks for. Another program may be using up its limit.
        let ask = || async {
            wait_for_turn().await;
            let answer = http::exchange(request().bearer_auth(self.token.expose_secret())).await;
            answer.as_ref().ok().and_then(time_until_reset).map_or(Ok(answer), Err)
        };
        let until_the_deadline = ConstantBuilder::new().without_max_times();
        let answer = ask.retry(until_the_deadline).adjust(|&pause, _| Some(pause)).await;
        answer.unwrap_or_else(|_| Err(http::status_error(StatusCode::TOO_MANY_REQUESTS)))
    }

    /// `None` is "not found", which is also the answer for what a token may not see.
    pub async fn read(&self, path: &[&str]) -> Result<Option<Value>> {
        let url = http::under(&self.base, path.iter().copied());
        let document: Option<Value> = http::json_of(self.get(&url).await?).await?;
        Ok(document.map(|mut document| document["data"].take()))
    }

    /// The same for every page of a list.
    pub async fn list(&self, path: &[&str], query: &Query) -> Result<Option<Vec<Value>>> {
        let mut items = Vec::new();
        let mut page = 1;
        loop {
            let mut url = http::under(&self.base, path.iter().copied());
            url.query_pairs_mut()
                .extend_pairs(query)
                .append_pair("page[size]", "100")
                .append_pair("page[number]", &page.to_string());
            let Some(listing) = http::json_of::<Value>(self.get(&url).await?).await? else {
                return Ok(None);
            };
            items.extend_from_slice(json::items(&listing["data"]));
            match listing["meta"]["pagination"]["next-page"].as_u64() {
                Some(next) if next > page => page = next,
                _ => return Ok(Some(items)),
            }
        }
    }
}

/// The `cloud` block asks for the first of these services, and the `remote` backend for the second.
pub fn address_among(services: &Value) -> Option<String> {
    let address = services["tfe.v2"].as_str().or(services["tfe.v2.1"].as_str());
    address.map(str::to_owned)
}

async fn wait_for_turn() {
    let now = Instant::now();
    let turn = {
        let mut next = NEXT_TURN.lock().expect("no thread panics while it holds this");
        let turn = next.map_or(now, |next| next.max(now));
        *next = Some(turn + BETWEEN_REQUESTS);
        turn
    };
    let pause = (turn - now).saturating_sub(BURST * BETWEEN_REQUESTS);
    if !pause.is_zero() {
        http::extend_deadline(pause);
        tokio::time::sleep(pause).await;
    }
}

fn time_until_reset(response: &Response) -> Option<Duration> {
    let is_limited = response.status() == StatusCode::TOO_MANY_REQUESTS;
    let header = response.headers().get("x-ratelimit-reset").filter(|_| is_limited)?;
    let pause = Duration::try_from_secs_f64(header.to_str().ok()?.parse().ok()?).ok()?;
    Some(pause.max(Duration::from_millis(100)))
}
