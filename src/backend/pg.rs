//! PostgreSQL: one row for each workspace. Connection strings and defaults are those of lib/pq, which Terraform uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio_postgres::config::SslMode;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Config, Row};

use super::definition::Definition;
use super::url::decoded;
use super::{Client, Opened, Reply, Unsupported, with_default};
use crate::base::error::{Error, Result, describe_chain, error};
use crate::base::tls::Peer;
use crate::base::{env, http, limits};

const SETTINGS: &str =
    "conn_str schema_name table_name index_name skip_schema_creation skip_table_creation skip_index_creation";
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

struct Pg {
    config: Config,
    location: String,
    /// Quoted, with its schema.
    table: String,
    /// The roots for `verify-full`; none means the system's. Other modes encrypt without verifying.
    verify_with: Option<Vec<CertificateDer<'static>>>,
}

pub fn open(settings: &Definition) -> Opened {
    settings.honour_only(SETTINGS, &UNHONOURED)?;
    let unsupported = |what: &str| Unsupported(format!("tfleet does not honour {what}"));
    let connection = settings.secret("conn_str", &["PG_CONN_STR"]).unwrap_or_default();
    let given = parameters(&connection).ok_or_else(|| unsupported("this form of `conn_str`"))?;
    if let Some(unknown) = given.keys().find(|key| PARAMETERS.iter().all(|(known, _)| known != key)) {
        return Err(unsupported(&format!("`{unknown}` in `conn_str`")));
    }
    let [host, port, database, user, password, mode, root, ..] = PARAMETERS.map(|(key, variable)| {
        given.get(key).cloned().filter(|value| !value.is_empty()).or_else(|| env::var(variable))
    });
    if password.is_none() && (env::var("PGPASSFILE").is_some() || settings.path("~/.pgpass").exists()) {
        return Err(unsupported("a password file"));
    }
    let host = host.unwrap_or_else(|| "localhost".to_owned());
    let port = port.map_or(Ok(5432), |port| port.parse()).map_err(|_| unsupported("this port"))?;
    let user = user.or_else(|| env::var("USER")).unwrap_or_else(|| "postgres".to_owned());
    let database = database.unwrap_or_else(|| user.clone());
    let (ssl_mode, verifies) = match (mode.as_deref().unwrap_or("require"), &root) {
        _ if host.starts_with('/') => (SslMode::Disable, false),
        ("disable", _) => (SslMode::Disable, false),
        ("prefer" | "allow", None) => (SslMode::Prefer, false),
        ("require", None) => (SslMode::Require, false),
        ("verify-full", _) => (SslMode::Require, true),
        (mode, _) => return Err(unsupported(&format!("sslmode={mode} with these certificates"))),
    };
    let roots = root
        .filter(|root| verifies && root != "system")
        .map(|root| CertificateDer::pem_file_iter(settings.path(&root))?.collect());
    let roots: Option<Vec<_>> =
        roots.transpose().map_err(|fault| Unsupported(format!("`sslrootcert` is unreadable: {fault}")))?;

    let mut config = Config::new();
    config.host(&host).port(port).user(user).dbname(&database).ssl_mode(ssl_mode).application_name("tfleet");
    if let Some(password) = password {
        settings.hide(&password);
        config.password(password);
    }
    let schema =
        settings.text("schema_name", &["PG_SCHEMA_NAME"]).unwrap_or_else(|| "terraform_remote_state".to_owned());
    let table = settings.text("table_name", &["PG_TABLE_NAME"]).unwrap_or_else(|| "states".to_owned());
    Ok(Box::new(Pg {
        config,
        location: format!("postgres://{host}:{port}/{database} {schema}.{table}"),
        table: [schema, table].map(|name| format!("\"{}\"", name.replace('"', "\"\""))).join("."),
        verify_with: verifies.then(|| roots.unwrap_or_default()),
    }))
}

/// Reads a URL or `key=value` words. The driver's own parser refuses `verify-full` and cannot tell unset from default.
fn parameters(connection: &str) -> Option<BTreeMap<String, String>> {
    if !connection.contains("://") {
        let pair = |word: String| word.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned()));
        return shlex::split(connection)?.into_iter().map(pair).collect();
    }
    let url = url::Url::parse(connection).ok()?;
    let parts = [
        ("host", url.host_str().map(|host| decoded(host.trim_matches(['[', ']'])))),
        ("port", url.port().map(|port| port.to_string())),
        ("dbname", Some(decoded(url.path().trim_start_matches('/')))),
        ("user", Some(decoded(url.username()))),
        ("password", url.password().map(decoded)),
    ];
    Some(
        parts
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .chain(url.query_pairs().into_owned())
            .collect(),
    )
}

impl Pg {
    async fn query(&self, sql: &str, parameters: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>> {
        let tls = rustls::ClientConfig::builder_with_provider(crate::base::tls::provider())
            .with_safe_default_protocol_versions();
        let tls = tls.map_err(|fault| Error::from_cause(fault))?;
        let tls = match self.verify_with.clone() {
            Some(given) => {
                let mut roots = rustls::RootCertStore::empty();
                roots.add_parsable_certificates(if given.is_empty() {
                    rustls_native_certs::load_native_certs().certs
                } else {
                    given
                });
                tls.with_root_certificates(roots)
            }
            None => tls.dangerous().with_custom_certificate_verifier(Arc::new(Peer::Any)),
        };
        let (client, connection) =
            self.config.connect(tokio_postgres_rustls::MakeRustlsConnect::new(tls.with_no_client_auth())).await?;
        tokio::spawn(connection);
        match client.query_typed(sql, parameters).await {
            Err(fault) if fault.code() == Some(&SqlState::UNDEFINED_TABLE) => Ok(Vec::new()),
            rows => Ok(rows?),
        }
    }
}

#[async_trait(?Send)]
impl Client for Pg {
    fn location(&self) -> String {
        self.location.clone()
    }

    async fn fetch(&self, workspace: &str, known_revision: Option<&str>) -> Result<Reply> {
        let (table, limit) = (&self.table, limits::STATE_BYTES);
        let sql = format!(
            "SELECT hash, size > {limit}, CASE WHEN hash IS DISTINCT FROM $2 AND size <= {limit} THEN data END
             FROM (SELECT data, md5(data) AS hash, octet_length(data) AS size FROM {table} WHERE name = $1 OFFSET 0) AS state
             WHERE size > 0"
        );
        let rows = self.query(&sql, &[(&workspace, Type::TEXT), (&known_revision, Type::TEXT)]).await?;
        let Some(row) = rows.first() else { return Ok(Reply::Missing) };
        if row.try_get(1)? {
            return Err(limits::too_large(limit));
        }
        Ok(match row.try_get::<_, Option<String>>(2)? {
            Some(data) => Reply::State { bytes: data.into_bytes(), revision: row.try_get(0)? },
            None => Reply::Unchanged,
        })
    }

    async fn workspaces(&self) -> Result<Vec<String>> {
        let rows = self.query(&format!("SELECT name FROM {}", self.table), &[]).await?;
        Ok(with_default(rows.iter().map(|row| row.try_get(0)).collect::<Result<Vec<String>, _>>()?))
    }
}

impl From<tokio_postgres::Error> for Error {
    fn from(fault: tokio_postgres::Error) -> Self {
        let is_io = crate::base::error::causes(&fault).any(|cause| cause.is::<std::io::Error>());
        match fault.as_db_error().map(|refusal| (refusal.code().code(), refusal.message())) {
            // Connection faults, exhausted resources, and a server that is starting or stopping.
            Some((code, said)) if ["08", "53", "57"].iter().any(|class| code.starts_with(class)) => {
                http::unreachable(said)
            }
            Some((code, said)) if code.starts_with("28") || code == "42501" => http::denied(said),
            None if is_io || fault.is_closed() => http::transport_error(fault),
            _ => {
                error!("{}", describe_chain(&fault); "check `conn_str`; sslmode is `require` unless it says otherwise")
            }
        }
    }
}
