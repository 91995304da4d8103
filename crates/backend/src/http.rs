//! What every network client shares: the deadline, retries, TLS settings, and telling "down" from "denied".

use std::cell::Cell;
use std::io;
use std::time::{Duration, SystemTime};

use backon::{ExponentialBuilder, Retryable};
use reqwest::header::{DATE, HeaderMap};
use reqwest::{Certificate, Identity, RequestBuilder, Response, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use tfleet_base::error::{Error, ErrorKind, Result, causes};
use tfleet_base::secret::without_credentials;
use tfleet_base::{env, error, limits, stage};
use tokio::time::Instant;

const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(150))
    .with_factor(3.0)
    .with_max_times(2);

thread_local! {
    /// What the request on this thread has added to its deadline.
    static EARNED: Cell<Duration> = const { Cell::new(Duration::ZERO) };
    /// What the server's clock said in the last answer to that request.
    static SERVER_TIME: Cell<Option<SystemTime>> = const { Cell::new(None) };
}

/// Runs a request, again while the server seems down, within one deadline. Each MiB that arrives adds a second to it.
pub fn with_retries<T>(timeout: Duration, request: impl AsyncFn() -> Result<T>) -> Result<T> {
    EARNED.set(Duration::ZERO);
    SERVER_TIME.set(None);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let answer = runtime.block_on(async {
        tokio::select! {
            answer = retry(request) => answer,
            () = deadline(timeout) => {
                Err(unreachable(format!("no answer within {}", humantime::format_duration(timeout))))
            }
        }
    });
    // A DNS lookup cannot be cancelled, and must not be waited for.
    runtime.shutdown_background();
    answer
}

async fn retry<T>(request: impl AsyncFn() -> Result<T>) -> Result<T> {
    let log = |error: &Error, pause| {
        log::trace!(
            "{}; trying again in {}",
            without_credentials(&error.message),
            stage::spell(pause)
        )
    };
    (|| request())
        .retry(RETRIES)
        .when(|error| error.kind == ErrorKind::Unreachable)
        .notify(log)
        .await
}

async fn deadline(timeout: Duration) {
    let started = Instant::now();
    loop {
        let end = started + timeout + EARNED.get();
        if Instant::now() >= end {
            return;
        }
        tokio::time::sleep_until(end).await;
    }
}

/// For time that is not the server's to answer for.
pub fn extend_deadline(by: Duration) {
    EARNED.set(EARNED.get() + by);
}

pub fn note_server_time(time: SystemTime) {
    SERVER_TIME.set(Some(time));
}

pub fn server_time() -> Option<SystemTime> {
    SERVER_TIME.get()
}

/// A second for each MiB.
pub fn time_for_bytes(bytes: usize) -> Duration {
    Duration::from_secs_f64(bytes as f64 / limits::MIB as f64)
}

pub fn unreachable(why: impl std::fmt::Display) -> Error {
    error!("it is unreachable: {why}"; "check the server and the network").kind(ErrorKind::Unreachable)
}

/// A failed exchange. A certificate that does not verify is a refusal, not an outage.
pub fn transport_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let root_cause = causes(&cause).last().map(ToString::to_string).unwrap_or_default();
    let error = if causes(&cause).any(is_tls_error) {
        error!("TLS failed: {root_cause}"; "check the certificates; SSL_CERT_FILE can name a private CA")
    } else {
        unreachable(root_cause)
    };
    error.caused_by(cause)
}

/// An I/O error does not list the error that it wraps among its causes.
fn is_tls_error(error: &(dyn std::error::Error + 'static)) -> bool {
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => is_tls_error(wrapped),
        None => error.is::<rustls::Error>(),
    }
}

fn request_error(error: reqwest::Error) -> Error {
    let error = error.without_url();
    if error.is_builder() || error.is_redirect() {
        Error::from_cause(error)
    } else {
        transport_error(error)
    }
}

pub fn is_outage(status: StatusCode) -> bool {
    status.is_server_error() || matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::REQUEST_TIMEOUT)
}

pub fn status_error(status: StatusCode) -> Error {
    match status {
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => denied(status),
        _ if is_outage(status) => unreachable(format_args!("it answered {status}")),
        _ => error!("it answered {status}"; "check the address and the settings"),
    }
}

pub fn denied(why: impl std::fmt::Display) -> Error {
    error!("access was denied: {why}"; "check the credentials and what they may read").kind(ErrorKind::Denied)
}

/// PEM texts.
#[derive(Clone, Default)]
pub struct Tls {
    pub ca: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<SecretString>,
    pub skip_verification: bool,
}

impl Tls {
    /// A client for `address`.
    pub fn client(&self, address: &str) -> Result<reqwest::Client> {
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("tfleet/", env!("CARGO_PKG_VERSION")))
            .tls_danger_accept_invalid_certs(self.skip_verification);
        if let Some(ca) = &self.ca {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes()).map_err(request_error)?);
        } else if address.starts_with("http://") {
            // Loading the system's roots would take longer than the whole read.
            builder = builder.tls_certs_only([]);
        }
        if let (Some(certificate), Some(key)) = (&self.certificate, &self.key) {
            let pem = format!("{}\n{certificate}", key.expose_secret());
            builder = builder.identity(Identity::from_pem(pem.as_bytes()).map_err(request_error)?);
        }
        builder.build().map_err(request_error)
    }
}

/// Sends a request. `None` is "not found"; any other failure is an error.
pub async fn send(request: RequestBuilder) -> Result<Option<Response>> {
    judge(exchange(request).await?)
}

/// The same for a caller that must see an answer before it is judged.
pub async fn exchange(request: RequestBuilder) -> Result<Response> {
    let (client, request) = request.build_split();
    let request = request.map_err(request_error)?;
    let asked = request.url().clone();
    let response = client.execute(request).await.map_err(request_error)?;
    if *response.url() != asked {
        log::debug!(
            "the request was redirected to another address on {}",
            response.url().origin().ascii_serialization()
        );
    }
    note_answer(response.url().as_str(), response.status(), response.headers());
    Ok(response)
}

pub fn judge(response: Response) -> Result<Option<Response>> {
    match response.status() {
        StatusCode::NOT_FOUND => Ok(None),
        status if status.is_success() || status == StatusCode::NOT_MODIFIED => Ok(Some(response)),
        status => Err(status_error(status)),
    }
}

/// For `-v`. A proxy that is down looks just like a server that is.
pub fn log_proxies() {
    for name in [
        "HTTPS_PROXY",
        "https_proxy",
        "HTTP_PROXY",
        "http_proxy",
        "ALL_PROXY",
        "all_proxy",
    ] {
        if env::var(name).is_some() {
            log::debug!("proxy: {name} is set, and serves each host that NO_PROXY does not list");
        }
    }
}

/// The log names only the server, since a signed download address has its secret in the path.
pub fn note_answer(url: &str, status: StatusCode, headers: &HeaderMap) {
    SERVER_TIME.set(
        headers
            .get(DATE)
            .and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok()),
    );
    if let Ok(url) = url::Url::parse(url) {
        log::trace!("{} answered {status}", url.origin().ascii_serialization());
    }
}

pub async fn body(mut response: Response) -> Result<Vec<u8>> {
    let mut download = Download::expecting(response.content_length().unwrap_or(0))?;
    while let Some(chunk) = response.chunk().await.map_err(request_error)? {
        download.push(&chunk)?;
    }
    Ok(download.into_bytes())
}

pub async fn json<T: serde::de::DeserializeOwned>(request: RequestBuilder) -> Result<Option<T>> {
    json_of(exchange(request).await?).await
}

pub async fn json_of<T: serde::de::DeserializeOwned>(response: Response) -> Result<Option<T>> {
    let Some(response) = judge(response)? else {
        return Ok(None);
    };
    Ok(Some(serde_json::from_slice(&body(response).await?)?))
}

/// Bytes as they arrive, within the limit on a state's size.
pub struct Download(Vec<u8>);

impl Download {
    pub fn expecting(size: u64) -> Result<Self> {
        if size > limits::STATE_BYTES as u64 {
            return Err(limits::too_large(limits::STATE_BYTES));
        }
        Ok(Self(Vec::with_capacity(
            limits::first_capacity(limits::STATE_BYTES).max(size as usize),
        )))
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    pub fn push(&mut self, chunk: &[u8]) -> Result<()> {
        let size = self.0.len() + chunk.len();
        if size > limits::STATE_BYTES {
            return Err(limits::too_large(limits::STATE_BYTES));
        }

        extend_deadline(time_for_bytes(chunk.len()));
        self.0.extend_from_slice(chunk);
        Ok(())
    }
}

/// A URL with more path segments, each of them escaped.
pub fn under<'a>(base: &url::Url, segments: impl IntoIterator<Item = &'a str>) -> url::Url {
    let mut url = base.clone();
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
    url
}

pub fn percent_decoded(text: &str) -> String {
    percent_encoding::percent_decode_str(text)
        .decode_utf8_lossy()
        .into_owned()
}
