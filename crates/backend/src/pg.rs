//! PostgreSQL: one row for each workspace. Connection strings and defaults are those of lib/pq, which Terraform uses.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::TryStreamExt;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use secrecy::{ExposeSecret, SecretString};
use tfleet_base::error::{Error, Result, causes, describe_chain};
use tfleet_base::{env, error, limits};
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Config, Row};

use super::BackendSettings;
use super::settings::refuse_variables;
use crate::client::{Client, ClientResult, Reply, Unsupported, with_default};
use crate::documents::DocumentClient;
use crate::http;
use crate::http::Download;
use crate::tls::Peer;

const SETTINGS: &[&str] = &[
    "conn_str",
    "schema_name",
    "table_name",
    "index_name",
    "skip_schema_creation",
    "skip_table_creation",
    "skip_index_creation",
];
const UNHONOURED: [&str; 5] = ["PGSERVICE", "PGSSLCERT", "PGSSLKEY", "PGHOSTADDR", "PGOPTIONS"];
const PARAMETERS: [(&str, &str); 9] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
];

const PIECE_BYTES: usize = 256 * 1024;

pub struct Pg {
    config: Config,
    pub location: String,
    pub schema: String,
    pub table: String,
    trust: Trust,
}

/// Whose word the server's certificate needs.
enum Trust {
    /// The connection is encrypted, if at all, without verifying the server.
    Anyone,
    SystemRoots,
    Roots(Vec<CertificateDer<'static>>),
}

/// The parameters of `conn_str`, each with its variable to fall back on.
struct Parameters(BTreeMap<String, String>);

impl Parameters {
    fn read(settings: &BackendSettings) -> Result<Self, Unsupported> {
        let connection = settings.credential("conn_str", &["PG_CONN_STR"]).unwrap_or_default();
        let Some(given) = parse_parameters(connection.expose_secret()) else {
            return Err(Unsupported::not_honoured("this form of `conn_str`"));
        };
        for key in given.keys() {
            if !PARAMETERS.iter().any(|(known, _)| known == key) {
                return Err(Unsupported::not_honoured(format_args!("`{key}` in `conn_str`")));
            }
        }
        Ok(Self(given))
    }

    fn given(&self, key: &str) -> Option<String> {
        self.0.get(key).filter(|value| !value.is_empty()).cloned()
    }

    fn get(&self, key: &str) -> Option<String> {
        let (_, variable) = PARAMETERS.iter().find(|(known, _)| *known == key)?;
        self.given(key).or_else(|| env::var(variable))
    }
}

pub fn open(settings: &BackendSettings) -> ClientResult {
    settings.refuse_other_settings(SETTINGS)?;
    refuse_variables(&UNHONOURED)?;
    let parameters = Parameters::read(settings)?;
    let password = password(settings, &parameters)?;
    let host = parameters.get("host").unwrap_or("localhost".to_owned());
    let port = match parameters.get("port") {
        Some(port) => port.parse().map_err(|_| Unsupported::not_honoured("this port"))?,
        None => 5432,
    };
    let user = parameters
        .get("user")
        .or_else(|| env::var("USER"))
        .unwrap_or("postgres".to_owned());
    let database = parameters.get("dbname").unwrap_or_else(|| user.clone());
    let is_unix_socket = host.starts_with('/');
    let (ssl_mode, trust) = if is_unix_socket {
        (SslMode::Disable, Trust::Anyone)
    } else {
        tls(settings, &parameters)?
    };

    let mut config = Config::new();
    config
        .host(&host)
        .port(port)
        .user(user)
        .dbname(&database)
        .ssl_mode(ssl_mode)
        .application_name("tfleet");
    if let Some(password) = password {
        config.password(password.expose_secret());
    }
    let schema = settings
        .text_or_env("schema_name", &["PG_SCHEMA_NAME"])
        .unwrap_or("terraform_remote_state".to_owned());
    let table = settings
        .text_or_env("table_name", &["PG_TABLE_NAME"])
        .unwrap_or("states".to_owned());
    Ok(Box::new(Pg {
        config,
        location: format!("postgres://{host}:{port}/{database} {schema}.{table}"),
        schema,
        table,
        trust,
    }))
}

fn password(settings: &BackendSettings, parameters: &Parameters) -> Result<Option<SecretString>, Unsupported> {
    if let Some(password) = parameters.given("password") {
        return Ok(Some(
            settings.note_credential(password, "the password in the connection string"),
        ));
    }
    if let Some(password) = env::var("PGPASSWORD") {
        return Ok(Some(settings.note_credential(password, "PGPASSWORD")));
    }
    if env::var("PGPASSFILE").is_some() || settings.path("~/.pgpass").exists() {
        return Err(Unsupported::not_honoured("a password file"));
    }
    Ok(None)
}

fn tls(settings: &BackendSettings, parameters: &Parameters) -> Result<(SslMode, Trust), Unsupported> {
    let mode = parameters.get("sslmode").unwrap_or("require".to_owned());
    match (mode.as_str(), parameters.get("sslrootcert").as_deref()) {
        ("disable", _) => Ok((SslMode::Disable, Trust::Anyone)),
        ("prefer" | "allow", None) => Ok((SslMode::Prefer, Trust::Anyone)),
        ("require", None) => Ok((SslMode::Require, Trust::Anyone)),
        ("verify-full", None | Some("system")) => Ok((SslMode::Require, Trust::SystemRoots)),
        ("verify-full", Some(file)) => {
            match CertificateDer::pem_file_iter(settings.path(file)).and_then(Iterator::collect) {
                Ok(roots) => Ok((SslMode::Require, Trust::Roots(roots))),
                Err(error) => Err(Unsupported::new(format!("`sslrootcert` is unreadable: {error}"))),
            }
        }
        _ => Err(Unsupported::not_honoured(format_args!(
            "sslmode={mode} with these certificates"
        ))),
    }
}

pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Reads a URL or `key=value` words. The driver's own parser refuses `verify-full` and cannot tell unset from default.
fn parse_parameters(connection: &str) -> Option<BTreeMap<String, String>> {
    let mut parameters = BTreeMap::new();
    if !connection.contains("://") {
        for word in shlex::split(connection)? {
            let (key, value) = word.split_once('=')?;
            parameters.insert(key.to_owned(), value.to_owned());
        }
        return Some(parameters);
    }
    let url = url::Url::parse(connection).ok()?;
    let port = url.port().map(|port| port.to_string());
    for (key, value) in [
        ("host", url.host_str().map(|host| host.trim_matches(['[', ']']))),
        ("port", port.as_deref()),
        ("dbname", Some(url.path().trim_start_matches('/'))),
        ("user", Some(url.username())),
        ("password", url.password()),
    ] {
        if let Some(value) = value {
            parameters.insert(key.to_owned(), http::percent_decoded(value));
        }
    }
    parameters.extend(url.query_pairs().into_owned());
    Some(parameters)
}

impl Pg {
    fn states_table(&self) -> String {
        format!("{}.{}", quote_identifier(&self.schema), quote_identifier(&self.table))
    }

    fn tls_config(&self) -> Result<rustls::ClientConfig> {
        let builder = rustls::ClientConfig::builder_with_provider(crate::tls::provider())
            .with_safe_default_protocol_versions()
            .map_err(Error::from_cause)?;
        let certificates = match &self.trust {
            Trust::Anyone => {
                return Ok(builder
                    .dangerous()
                    .with_custom_certificate_verifier(Arc::new(Peer::Any))
                    .with_no_client_auth());
            }
            Trust::SystemRoots => rustls_native_certs::load_native_certs().certs,
            Trust::Roots(roots) => roots.clone(),
        };
        let mut roots = rustls::RootCertStore::empty();
        roots.add_parsable_certificates(certificates);
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }

    /// Hands each row to `take` as it arrives.
    pub async fn query(
        &self,
        sql: &str,
        parameters: &[Option<&str>],
        mut take: impl FnMut(Row) -> Result<()>,
    ) -> Result<()> {
        let tls = tokio_postgres_rustls::MakeRustlsConnect::new(self.tls_config()?);
        let (client, connection) = self.config.connect(tls).await.map_err(database_error)?;
        tokio::spawn(connection);
        let parameters = parameters.iter().map(|text| (text, Type::TEXT));
        let rows = match client.query_typed_raw(sql, parameters).await {
            Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => return Ok(()),
            rows => rows.map_err(database_error)?,
        };
        let mut rows = std::pin::pin!(rows);
        while let Some(row) = rows.try_next().await.map_err(database_error)? {
            take(row)?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Client for Pg {
    fn documents(&self) -> Result<&dyn DocumentClient, Unsupported> {
        Ok(self)
    }

    fn location(&self) -> String {
        self.location.clone()
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let table = self.states_table();
        let limit = limits::STATE_BYTES;
        // The server sends the state only if it has changed and fits, and in pieces, each of which earns more time.
        // `OFFSET 0` makes it decode and hash the data just once.
        let sql = format!(
            "SELECT hash, size, substring(bytes FROM start FOR {PIECE_BYTES})
             FROM (SELECT convert_to(data, 'UTF8') AS bytes, md5(data) AS hash, octet_length(data) AS size
                   FROM {table} WHERE name = $1 OFFSET 0) AS state
             LEFT JOIN LATERAL generate_series(
                   1, CASE WHEN hash IS DISTINCT FROM $2 AND size <= {limit} THEN length(bytes) END, {PIECE_BYTES}
             ) AS start ON true
             WHERE size > 0"
        );
        let mut revision: Option<String> = None;
        let mut download = Download::expecting(0)?;
        let take = |row: Row| {
            if row.try_get::<_, i32>(1).map_err(database_error)? as usize > limit {
                return Err(limits::too_large(limit));
            }
            revision = row.try_get(0).map_err(database_error)?;
            download.push(
                row.try_get::<_, Option<&[u8]>>(2)
                    .map_err(database_error)?
                    .unwrap_or_default(),
            )
        };
        self.query(&sql, &[Some(workspace), known_revision], take).await?;
        Ok(match revision.as_deref() {
            None => Reply::Missing,
            same if same == known_revision => Reply::Unchanged,
            Some(_) => Reply::State {
                bytes: download.into_bytes(),
                revision,
            },
        })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        let take = |row: Row| {
            names.push(row.try_get(0).map_err(database_error)?);
            Ok(())
        };
        self.query(&format!("SELECT name FROM {}", self.states_table()), &[], take)
            .await?;
        Ok(with_default(names))
    }
}

pub fn database_error(cause: tokio_postgres::Error) -> Error {
    let error = match cause.as_db_error() {
        Some(refusal) if is_outage(refusal.code()) => http::unreachable(refusal.message()),
        Some(refusal) if is_denial(refusal.code()) => http::denied(refusal.message()),
        None if cause.is_closed() || causes(&cause).any(|cause| cause.is::<io::Error>()) => {
            return http::transport_error(cause);
        }
        _ => {
            error!("{}", describe_chain(&cause); "check `conn_str`; sslmode is `require` unless it says otherwise")
        }
    };
    error.caused_by(cause)
}

/// The classes of connection errors, exhausted resources, and a server that is starting or stopping.
fn is_outage(state: &SqlState) -> bool {
    ["08", "53", "57"].iter().any(|class| state.code().starts_with(class))
}

/// Class 28 is a refused login.
fn is_denial(state: &SqlState) -> bool {
    state.code().starts_with("28") || *state == SqlState::INSUFFICIENT_PRIVILEGE
}
