//! HashiCorp's plugin handshake, and gRPC over a Unix socket with mutual TLS.

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use hyper::body::Incoming;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tfleet_backend::tls::Peer;
use tfleet_base::error::{Error, Result};
use tfleet_base::{bail, env, files};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use super::protocol::{Empty, ReadRequest, StateResponse};
use super::{NAMES, NAMESPACE, lifecycle, upgrade};

const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";
const LARGEST_MESSAGE: usize = 256 << 20;

/// A socket's path holds about 100 bytes, and our own part of it takes some.
const LONGEST_TEMP_DIR: usize = 70;

/// Serves one of the providers until Terraform is done with it.
pub fn serve(name: &str) -> Result<()> {
    let name = NAMES
        .into_iter()
        .find(|known| *known == name)
        .ok_or_else(|| Error::unknown("provider", name, NAMES))?;
    if env::var("TF_PLUGIN_MAGIC_COOKIE").as_deref() != Some(MAGIC_COOKIE) {
        bail!("this is tfleet's `{name}` provider, a plugin that Terraform or OpenTofu starts for itself";
            "run `tfleet init`, or require the provider \"{NAMESPACE}/{name}\" and run `terraform init`");
    }
    if env::var("PLUGIN_PROTOCOL_VERSIONS").is_some_and(|offered| !offered.split(',').any(|version| version == "6")) {
        bail!("this Terraform is too old for tfleet's providers";
            "use 0.15.4 or later, or declare the hosts in `output \"tfleet\"`");
    }
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(listen(name))
}

async fn listen(name: &'static str) -> Result<()> {
    let temp_dir = std::env::temp_dir();
    let parent = if temp_dir.as_os_str().len() < LONGEST_TEMP_DIR {
        temp_dir
    } else {
        "/tmp".into()
    };
    let folder = files::private_temp_dir(&parent, "tfleet")?;
    let socket = folder.path().join("plugin");
    let listener = UnixListener::bind(&socket)?;
    let mut acceptor = None;
    let mut certificate = String::new();
    if let Some(client) = env::var("PLUGIN_CLIENT_CERT") {
        let tls = mutual_tls(&client)?;
        acceptor = Some(tls.acceptor);
        certificate = tls.certificate;
    }
    // Ctrl-C reaches the whole process group, and Terraform still needs us to finish cleanly.
    let _interrupts = signal(SignalKind::interrupt())?;
    println!("1|6|unix|{}|grpc|{}", socket.display(), certificate);

    let shutdown = Arc::new(Notify::new());
    let terraform = rustix::process::getppid();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                let (stream, _) = accepted?;
                tokio::spawn(serve_connection(stream, acceptor.clone(), name, shutdown.clone()));
            }
            () = shutdown.notified() => return Ok(()),
            () = tokio::time::sleep(Duration::from_secs(1)) => {
                let was_terraform_killed = rustix::process::getppid() != terraform;
                if was_terraform_killed {
                    return Ok(());
                }
            }
        }
    }
}

async fn serve_connection(
    stream: tokio::net::UnixStream,
    tls: Option<TlsAcceptor>,
    name: &'static str,
    shutdown: Arc<Notify>,
) {
    let Some(tls) = tls else {
        return serve_grpc(stream, name, shutdown).await;
    };
    if let Ok(stream) = tls.accept(stream).await {
        serve_grpc(stream, name, shutdown).await;
    }
}

struct MutualTls {
    /// For Terraform's certificate alone.
    acceptor: TlsAcceptor,
    /// Our own, as the handshake line carries it.
    certificate: String,
}

fn mutual_tls(client: &str) -> Result<MutualTls> {
    let client = CertificateDer::from_pem_slice(client.as_bytes())
        .map_err(|error| Error::from_cause(error).at("PLUGIN_CLIENT_CERT"))?;
    let own = rcgen::generate_simple_self_signed(["localhost".to_owned()]).map_err(Error::from_cause)?;
    let mut config = rustls::ServerConfig::builder_with_provider(tfleet_backend::tls::provider())
        .with_safe_default_protocol_versions()
        .map_err(Error::from_cause)?
        .with_client_cert_verifier(Arc::new(Peer::Exactly(client)))
        .with_single_cert(
            vec![own.cert.der().clone()],
            PrivatePkcs8KeyDer::from(own.signing_key.serialize_der()).into(),
        )
        .map_err(Error::from_cause)?;
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(MutualTls {
        acceptor: Arc::new(config).into(),
        certificate: BASE64_STANDARD_NO_PAD.encode(own.cert.der()),
    })
}

async fn serve_grpc(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    name: &'static str,
    shutdown: Arc<Notify>,
) {
    let service = hyper::service::service_fn(move |request: Request<Incoming>| {
        let shutdown = shutdown.clone();
        async move {
            if request.uri().path() == "/plugin.GRPCController/Shutdown" {
                shutdown.notify_one();
            }
            Ok::<_, Infallible>(route(name, request).await)
        }
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    // If the connection breaks, Terraform reports that itself.
    let _ = server.serve_connection(TokioIo::new(stream), service).await;
}

async fn route(name: &'static str, request: Request<Incoming>) -> Response<Body> {
    match request.uri().path().rsplit('/').next().unwrap_or_default() {
        "GetProviderSchema" => unary(request, |Empty {}| lifecycle::schemas(name)).await,
        "ValidateResourceConfig" => unary(request, lifecycle::validate).await,
        "PlanResourceChange" => unary(request, lifecycle::plan).await,
        "ApplyResourceChange" => unary(request, lifecycle::apply).await,
        "UpgradeResourceState" => unary(request, upgrade::upgrade).await,
        "MoveResourceState" => unary(request, upgrade::move_state).await,
        "ImportResourceState" => unary(request, upgrade::import).await,
        "ReadResource" => {
            unary(request, |read: ReadRequest| StateResponse {
                state: read.current_state,
                diagnostics: Vec::new(),
                private: read.private,
            })
            .await
        }
        "ValidateProviderConfig"
        | "ConfigureProvider"
        | "StopProvider"
        | "GetFunctions"
        | "GetResourceIdentitySchemas"
        | "Shutdown" => unary(request, |Empty {}| Empty {}).await,
        _ => tonic::Status::unimplemented("tfleet does not serve this call").into_http(),
    }
}

async fn unary<In, Out>(request: Request<Incoming>, handle: impl Fn(In) -> Out) -> Response<Body>
where
    In: prost::Message + Default + 'static,
    Out: prost::Message + 'static,
{
    let service =
        tower::service_fn(move |call: tonic::Request<In>| ready(Ok(tonic::Response::new(handle(call.into_inner())))));
    tonic::server::Grpc::new(tonic_prost::ProstCodec::default())
        .max_decoding_message_size(LARGEST_MESSAGE)
        .unary(service, request)
        .await
}
