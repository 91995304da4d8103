//! Real servers on loopback, each stopped when its value goes.

use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rustix::process::Signal;
use serde_json::Value;

use super::{Sandbox, eventually, repository, signal, tool};

const FIRST_PORT: u16 = 10_000;
const PORTS: u32 = 22_000;

/// A port that no other test can take until this process ends. It is below the range that the system gives to clients.
pub fn free_port() -> u16 {
    // The system refuses a second UDP socket on a port, whichever process asks, and that leaves TCP free for the server.
    static CLAIMS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    for offset in 0..PORTS {
        let port = FIRST_PORT + ((std::process::id() * 61 + offset) % PORTS) as u16;
        if let Ok(claim) = UdpSocket::bind(("127.0.0.254", port))
            && TcpListener::bind(("127.0.0.1", port)).is_ok()
        {
            CLAIMS.lock().unwrap().push(claim);
            return port;
        }
    }
    panic!("every port is taken")
}

pub struct Server {
    pub child: Child,
    pub port: u16,
    stop_with: Signal,
}

impl Server {
    pub fn start(mut command: Command, address: &str, port: u16) -> Self {
        let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        eventually("a server to listen", || {
            assert!(child.try_wait().unwrap().is_none(), "{command:?} ended");
            TcpStream::connect((address, port)).is_ok()
        });
        Self {
            child,
            port,
            stop_with: Signal::KILL,
        }
    }

    /// The server keeps accepting connections and never answers.
    pub fn hang(&self) {
        signal(&self.child, Signal::STOP);
    }

    pub fn consul(sandbox: &Sandbox) -> Self {
        let [port, server, serf] = [(); 3].map(|()| free_port());
        let settings = format!(
            "disable_update_check=true ports={{http={port},server={server},serf_lan={serf},serf_wan=-1,dns=-1,grpc=-1}}"
        );
        let line = format!(
            "{} agent -dev -bind 127.0.0.1 -hcl '{settings}'",
            tool("servers/bin/consul").display()
        );
        let server = Self::start(sandbox.command(&line), "127.0.0.1", port);
        eventually("Consul's leader", || {
            sandbox
                .run(&format!("curl -sf -X PUT http://127.0.0.1:{port}/v1/kv/ready"))
                .code
                == Some(0)
        });
        server
    }

    /// With the bucket `states`, for the user `tester` with the key [`MINIO_SECRET`].
    pub fn minio(sandbox: &Sandbox) -> Self {
        Self::minio_over("http", sandbox)
    }

    pub fn minio_over(scheme: &str, sandbox: &Sandbox) -> Self {
        if scheme == "https" {
            let (from, to) = (Certificates::new(sandbox).dir, "../home/.minio/certs");
            sandbox
                .run(&format!("install -D {from}/server.pem {to}/public.crt"))
                .ok();
            sandbox
                .run(&format!("install -D {from}/server.key {to}/private.key"))
                .ok();
        }
        let (port, data) = (free_port(), sandbox.outside("minio"));
        let login =
            format!("MINIO_UPDATE=off MINIO_BROWSER=off MINIO_ROOT_USER=tester MINIO_ROOT_PASSWORD={MINIO_SECRET}");
        let line = format!(
            "{login} {} server --address 127.0.0.1:{port} {}",
            tool("servers/bin/minio").display(),
            data.display()
        );
        let server = Self::start(sandbox.command(&line), "127.0.0.1", port);
        let create = format!(
            "curl -skf -X PUT --aws-sigv4 aws:amz:us-east-1:s3 -u tester:{MINIO_SECRET} {scheme}://127.0.0.1:{port}/states"
        );
        eventually("MinIO's bucket", || sandbox.run(&create).code == Some(0));
        server
    }

    /// With TLS, and the superuser `tester` with the password [`PG_SECRET`].
    pub fn postgres(sandbox: &Sandbox) -> Self {
        let (port, data) = (free_port(), sandbox.outside("postgres"));
        let versions =
            std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL is missing: run scripts/install-tools test");
        let bin = versions.map(|entry| entry.unwrap().path().join("bin")).max().unwrap();
        let certificates = Certificates::new(sandbox);
        let (bin, data_dir) = (bin.display(), data.display());
        std::fs::create_dir(&data).unwrap();
        std::fs::write(data.join("password"), PG_SECRET).unwrap();
        sandbox
            .run(&format!(
                "install -m 600 {0}/server.pem {0}/server.key {data_dir}",
                certificates.dir
            ))
            .ok();
        // PostgreSQL refuses to run as root.
        let is_root = rustix::process::geteuid().is_root();
        let user = if is_root {
            "setpriv --reuid postgres --regid postgres --clear-groups"
        } else {
            ""
        };
        if is_root {
            std::fs::set_permissions(sandbox.outside(""), PermissionsExt::from_mode(0o755)).unwrap();
            sandbox.run(&format!("chown -R postgres {data_dir}")).ok();
        }
        sandbox
            .run(&format!(
                "{user} {bin}/initdb -N -U tester -A scram-sha-256 --pwfile {data_dir}/password {data_dir}/db"
            ))
            .ok();
        let tls = format!("-l -c ssl_cert_file={data_dir}/server.pem -c ssl_key_file={data_dir}/server.key");
        let line = format!("{user} {bin}/postgres -F -D {data_dir}/db -h 127.0.0.1 -p {port} -k {data_dir} {tls}");
        let mut server = Self::start(sandbox.command(&line), "127.0.0.1", port);
        server.stop_with = Signal::QUIT;
        eventually("PostgreSQL", || {
            sandbox.run(&format!("{bin}/pg_isready -h 127.0.0.1 -p {port}")).code == Some(0)
        });
        server
    }

    /// Our stand-in for GitLab, Google Cloud Storage and HCP Terraform. It is also the sandbox's
    /// HTTPS proxy, and answers under their real names with a certificate that the sandbox trusts.
    pub fn emulator(sandbox: &mut Sandbox) -> Self {
        let (port, certificates) = (free_port(), Certificates::new(sandbox));
        let line = format!(
            "python3 {}/tests/it/support/emulator.py {port} {}",
            repository().display(),
            certificates.dir
        );
        sandbox
            .set("HTTPS_PROXY", format!("http://127.0.0.1:{port}"))
            .set("SSL_CERT_FILE", format!("{}/ca.pem", certificates.dir));
        Self::start(sandbox.command(&line), "127.0.0.1", port)
    }

    /// Microsoft's own emulator of Azure Storage, which checks signatures. It has the container `states` of `account`,
    /// whose key is [`AZURE_KEY`], and is reached under its real name through `proxy`. Also returns a bearer token.
    pub fn azurite(sandbox: &Sandbox, proxy: &Self) -> (Self, String) {
        let (port, certificates) = (free_port(), Certificates::new(sandbox).dir);
        let node = which::which("node").expect("node is missing: run scripts/install-tools test");
        let line = format!(
            "AZURITE_ACCOUNTS=account:{AZURE_KEY} {} {} --blobHost 127.0.0.1 --blobPort {port} --disableTelemetry \
             --inMemoryPersistence --skipApiVersionCheck --oauth basic \
             --cert {certificates}/server.pem --key {certificates}/server.key",
            node.display(),
            tool("azurite/node_modules/.bin/azurite-blob").display()
        );
        let server = Self::start(sandbox.command(&line), "127.0.0.1", port);
        let token = sandbox
            .run(&format!("curl -sf http://127.0.0.1:{}/azurite/{port}", proxy.port))
            .ok()
            .out;
        let container = "https://account.blob.core.windows.net/states?restype=container";
        sandbox
            .run(&format!(
                "curl -sSf -X PUT -H 'Authorization: Bearer {token}' {container}"
            ))
            .ok();
        (server, token)
    }

    /// A mock of AWS. Its machines have made-up addresses, which no test may connect to.
    pub fn moto(sandbox: &Sandbox) -> Self {
        let port = free_port();
        let line = format!("{} -H 127.0.0.1 -p {port}", tool("moto/bin/moto_server").display());
        Self::start(sandbox.command(&line), "127.0.0.1", port)
    }

    /// Tells the emulator how to misbehave from now on, and returns the requests that it has had since the last call.
    pub fn fault(&self, sandbox: &Sandbox, fault: &str) -> Vec<String> {
        let requests: Value = sandbox
            .run(&format!("curl -sf http://127.0.0.1:{}/fault/{fault}", self.port))
            .ok()
            .json();
        serde_json::from_value(requests).unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        signal(&self.child, self.stop_with);
        self.child.wait().unwrap();
    }
}

pub const MINIO_SECRET: &str = "minio-secret-key";
pub const AZURE_KEY: &str = "YWNjZXNzLWtleQ==";
pub const PG_SECRET: &str = "pg-secret-word";

/// `ca.pem`, and `server` and `client` each as `.pem` and `.key`.
pub struct Certificates {
    pub dir: String,
}

impl Certificates {
    pub fn new(sandbox: &Sandbox) -> Self {
        let dir = sandbox.outside("certificates").display().to_string();
        if std::fs::create_dir(&dir).is_ok() {
            let request = |name: &str, rest: &str| {
                let files = format!("-keyout {dir}/{name}.key -out {dir}/{name}.pem");
                sandbox
                    .run(&format!(
                        "openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name} {files} {rest}"
                    ))
                    .ok();
            };
            request("ca", "");
            let leaf = format!("-CA {dir}/ca.pem -CAkey {dir}/ca.key -addext basicConstraints=CA:false");
            let names = "IP:127.0.0.1,DNS:localhost,DNS:*.googleapis.com,DNS:*.blob.core.windows.net,DNS:login.microsoftonline.com,DNS:hcp.example";
            request("server", &format!("{leaf} -addext subjectAltName={names}"));
            request("client", &leaf);
        }
        Self { dir }
    }
}
