//! Carries the object stores' requests over our own HTTP client, so that their failures can be told apart.

use std::fmt;

use async_trait::async_trait;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use object_store::{ClientOptions, RetryConfig};
use reqwest::header::{AUTHORIZATION, HeaderMap};
use reqwest::{Method, StatusCode};
use tfleet_base::error;
use tfleet_base::error::{Error, Result, causes, describe_chain};

use crate::http;
use crate::http::Tls;

/// We retry ourselves, within one deadline.
pub fn no_retries() -> RetryConfig {
    RetryConfig {
        max_retries: 0,
        ..RetryConfig::default()
    }
}

/// The last place where each cloud's library looks for credentials. Off that cloud, nothing answers there.
const METADATA_SERVICES: [&str; 2] = ["169.254.169.254", "metadata.google.internal"];

#[derive(Clone, Debug)]
pub struct Transport {
    client: reqwest::Client,
    /// For the store, and not for the requests that fetch a token.
    pub store_headers: HeaderMap,
}

impl Transport {
    pub fn new(tls: &Tls, endpoint: &str) -> Result<Self> {
        Ok(Self {
            client: tls.client(endpoint)?,
            store_headers: HeaderMap::new(),
        })
    }
}

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.clone()))
    }
}

/// What we saw of a request. It travels through the library as the cause of its error.
#[derive(Debug)]
enum Failure {
    Outage(StatusCode),
    NoMetadataService,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Outage(status) => write!(f, "it answered {status}"),
            Self::NoMetadataService => f.write_str("no credentials were found"),
        }
    }
}

impl std::error::Error for Failure {}

impl From<Failure> for HttpError {
    fn from(failure: Failure) -> Self {
        Self::new(HttpErrorKind::Unknown, failure)
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        if matches!(*request.method(), Method::GET | Method::PUT) && request.headers().contains_key(AUTHORIZATION) {
            request.headers_mut().extend(self.store_headers.clone());
        }
        let url = request.uri().to_string();
        let asks_for_metadata = request
            .uri()
            .host()
            .is_some_and(|host| METADATA_SERVICES.contains(&host));
        let response = HttpService::call(&self.client, request).await;
        if asks_for_metadata && !response.as_ref().is_ok_and(|response| response.status().is_success()) {
            return Err(Failure::NoMetadataService.into());
        }
        let response = response?;
        http::note_answer(&url, response.status(), response.headers());
        if http::is_outage(response.status()) {
            return Err(Failure::Outage(response.status()).into());
        }
        Ok(response)
    }
}

/// The stores answer 404 for this as for a missing object, and tell them apart in the body.
pub fn lacks_bucket(error: &object_store::Error) -> bool {
    let said = describe_chain(error);
    ["NoSuchBucket", "ContainerNotFound"]
        .iter()
        .any(|code| said.contains(&format!("<Code>{code}</Code>")))
}

pub fn storage_error(cause: object_store::Error) -> Error {
    let lacks_credentials =
        causes(&cause).any(|cause| matches!(cause.downcast_ref(), Some(Failure::NoMetadataService)));
    let error = match &cause {
        object_store::Error::PermissionDenied { .. } => http::status_error(StatusCode::FORBIDDEN),
        object_store::Error::Unauthenticated { .. } => http::status_error(StatusCode::UNAUTHORIZED),
        _ if lacks_bucket(&cause) => {
            error!("its bucket or container does not exist"; "check the name, the account and the endpoint")
        }
        _ if lacks_credentials => http::denied(Failure::NoMetadataService),
        _ if causes(&cause).any(|cause| cause.is::<HttpError>()) => return http::transport_error(cause),
        _ => {
            // The XML body of a refusal can quote the signed request.
            let message = describe_chain(&cause);
            let before_body = message.split('<').next().unwrap_or_default().trim_end();
            error!("{before_body}"; "check the backend's settings and credentials")
        }
    };
    error.caused_by(cause)
}

#[cfg(test)]
mod tests {
    use tfleet_base::error::ErrorKind;

    use super::*;

    fn error_for(failure: Failure) -> Error {
        storage_error(object_store::Error::Generic {
            store: "GCS",
            source: Box::new(HttpError::from(failure)),
        })
    }

    #[test]
    fn a_silent_metadata_service_means_no_credentials_and_no_outage() {
        let error = error_for(Failure::NoMetadataService);
        assert_eq!(error.message, "access was denied: no credentials were found");
        assert_eq!(error.kind, ErrorKind::Denied);
    }

    #[test]
    fn a_server_error_is_an_outage() {
        let error = error_for(Failure::Outage(StatusCode::BAD_GATEWAY));
        assert_eq!(error.message, "it is unreachable: it answered 502 Bad Gateway");
        assert_eq!(error.kind, ErrorKind::Unreachable);
    }
}
