//! Carries the AWS library's own requests, such as those to STS, over a client with the backend's TLS settings.

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use tfleet_base::error::Result;

use crate::http::Tls;

type AnyError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug)]
struct Connector(reqwest::Client);

pub fn client(tls: &Tls) -> Result<SharedHttpClient> {
    let connector = SharedHttpConnector::new(Connector(tls.client("https://")?));
    Ok(http_client_fn(move |_, _| connector.clone()))
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let client = self.0.clone();
        HttpConnectorFuture::new(async move { send(&client, request).await.map_err(ConnectorError::io) })
    }
}

async fn send(client: &reqwest::Client, request: HttpRequest) -> Result<HttpResponse, AnyError> {
    let request = request.try_into_http1x()?;
    let request = request.map(|body| body.bytes().unwrap_or_default().to_vec());
    let response = client.execute(request.try_into()?).await?;
    let (status, headers) = (response.status(), response.headers().clone());
    let mut answer = HttpResponse::new(status.into(), SdkBody::from(response.bytes().await?));
    *answer.headers_mut() = headers.try_into()?;
    Ok(answer)
}
