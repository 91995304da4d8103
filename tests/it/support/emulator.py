"""As much of GitLab, Google Cloud Storage, HCP Terraform and the token services as Terraform and tfleet use.

Usage: emulator.py PORT CERTIFICATES. It serves plain HTTP. As a proxy it answers every CONNECT itself, but hands Azure
Storage's to the Azurite that `/azurite/PORT` names.
"""

import base64
import email
import hashlib
import json
import select
import socket
import ssl
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(f"{sys.argv[2]}/server.pem", f"{sys.argv[2]}/server.key")
TOKEN = "emulator-secret-token"
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
objects, metadata, workspaces, runs, requests = {}, {}, {}, {}, []
generations, locks, writing = {}, {}, threading.Lock()
fault, azurite_port = "none", None


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


def entra_token():
    """Azurite checks a token's claims, and not its signature."""
    now = int(time.time())
    claims = {"iss": "https://sts.windows.net/t/", "aud": "https://storage.azure.com", "iat": now, "nbf": now - 60}
    parts = [json.dumps(part).encode() for part in [{"alg": "RS256", "typ": "JWT"}, {**claims, "exp": now + 3600}]]
    return b".".join(base64.urlsafe_b64encode(part).rstrip(b"=") for part in [*parts, b"none"]).decode()


def relay(one, other):
    while True:
        for source in select.select([one, other], [], [])[0]:
            if not (data := source.recv(65536)):
                return
            (other if source is one else one).sendall(data)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        self.close_connection = True
        if ".blob.core.windows.net" in self.path:
            with socket.create_connection(("127.0.0.1", azurite_port)) as azurite:
                return relay(self.connection, azurite)
        Handler(TLS.wrap_socket(self.connection, server_side=True), self.client_address, self.server)

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def reply(self, status, body=b"", headers=None):
        headers = dict(headers or {})
        if not isinstance(body, bytes):
            body, headers["Content-Type"] = json.dumps(body).encode(), "application/json"
        if not self.route.startswith("/fault/"):
            requests.append(f"{self.command} {self.route} {status}")
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def serve(self):
        global fault, azurite_port
        url = urlsplit(self.path)
        self.route, self.body = unquote(url.path), self.read_body()
        self.query = {name: values[0] for name, values in parse_qs(url.query).items()}
        host = self.headers["Host"]
        if self.route.startswith("/fault/"):
            fault, seen = self.route.removeprefix("/fault/"), requests[:]
            requests.clear()
            return self.reply(200, seen)
        if self.route.startswith("/azurite/"):
            azurite_port = int(self.route.removeprefix("/azurite/"))
            return self.reply(200, entra_token().encode())
        if fault == "hang":
            return time.sleep(600)
        if fault.isdigit():
            return self.reply(int(fault), f"refused {self.headers['Authorization']}".encode())
        if self.route.endswith("/token"):
            token = entra_token() if host.startswith("login.") else TOKEN
            return self.reply(200, {"access_token": token, "token_type": "Bearer", "expires_in": 3600})
        service = {"storage": self.gcs, "hcp": self.hcp}.get(host.split(".")[0], self.gitlab)
        service()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_LOCK = do_UNLOCK = serve

    def download(self, key, headers=None):
        if key not in objects or fault == "missing":
            return self.reply(404)
        data = b'{"version": 4, "resources": [nonsense' if fault == "corrupt" else objects[key]
        headers = {"ETag": etag(data), "Last-Modified": DATE, **(headers or {})}
        if fault == "cut":
            self.close_connection = True
            return self.reply(200, data[: len(data) // 2], {**headers, "Content-Length": len(data)})
        if self.headers["If-None-Match"] == etag(data):
            return self.reply(304)
        self.reply(200, data, headers)

    def listing(self, service):
        prefix = f"{service}/{self.query.get('prefix', '')}"
        return sorted(key.removeprefix(f"{service}/") for key in objects if key.startswith(prefix))

    def gitlab(self):
        if self.headers.get_all("Authorization") != ["Basic " + base64.b64encode(f"tester:{TOKEN}".encode()).decode()]:
            return self.reply(401)
        if self.command == "GET":
            return self.download(self.route, {"Content-MD5": fault[4:]} if fault.startswith("md5-") else {})
        state = self.route.removesuffix("/lock")
        with writing:
            if self.command in ("UNLOCK", "DELETE"):
                locks.pop(state, None)
            elif state in locks and self.query.get("ID") != locks[state]["ID"]:
                return self.reply(409, locks[state])
            elif self.command == "LOCK" or state != self.route:
                locks[state] = json.loads(self.body)
            else:
                objects[state] = self.body
        self.reply(200)

    def put_object(self, key):
        with writing:
            generation = generations.get(key, 0)
            if int(self.headers["x-goog-if-generation-match"]) != generation and fault != "unconditional":
                return self.reply(412)
            objects[key], generations[key] = self.body, generation + 1
            metadata[key] = self.headers["x-goog-encryption-key-sha256"]
        self.reply(200, headers={"ETag": etag(self.body), "x-goog-generation": generation + 1})

    def gcs(self):
        if not self.headers.get("Authorization", "").startswith("Bearer "):
            return self.reply(401)
        if self.route.startswith("/upload/"):
            head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
            about, content = email.message_from_bytes(head + self.body).get_payload()
            name = json.loads(about.get_payload())["name"]
            objects[f"gcs/{name}"] = content.get_payload(decode=True)
            metadata[f"gcs/{name}"] = self.headers["x-goog-encryption-key-sha256"]
            return self.reply(200, {"name": name, "bucket": "states", "generation": "1"})
        if self.route == "/storage/v1/b/states/o":
            return self.reply(200, {"items": [{"name": name} for name in self.listing("gcs")]})
        if self.route == "/states":
            item = "<Contents><Key>{}</Key><Size>1</Size><LastModified>2024-01-01T00:00:00Z</LastModified></Contents>"
            items = "".join(map(item.format, self.listing("gcs")))
            return self.reply(200, f"<ListBucketResult>{items}</ListBucketResult>".encode())
        name = self.route.removeprefix("/storage/v1/b/states/o/").removeprefix("/states/")
        key = f"gcs/{name}"
        if self.command == "PUT":
            return self.put_object(key)
        if self.command == "DELETE":
            objects.pop(key, None)
            return self.reply(204)
        if key in objects and self.route.startswith("/storage/") and self.query.get("alt") != "media":
            return self.reply(200, {"name": name, "bucket": "states", "generation": "1"})
        if key in objects and metadata[key] != self.headers["x-goog-encryption-key-sha256"]:
            return self.reply(400)
        with writing:
            self.download(key, {"x-goog-generation": generations.get(key, 1)})

    def hcp(self):
        def answer(status, data, **more):
            headers = {"Content-Type": "application/vnd.api+json"}
            self.reply(status, json.dumps({"data": data, **more}).encode(), headers)

        def workspace(name):
            attributes = {
                "name": name,
                "execution-mode": "remote" if fault in ("remote", "vcs") else "local",
                "vcs-repo": {"identifier": "team/infra"} if fault == "vcs" else None,
                "terraform-version": "latest",
                "tag-names": workspaces[name],
                "permissions": {"can-queue-run": True, "can-queue-apply": True},
            }
            if fault == f"forbidden-{name}":
                attributes["permissions"]["can-read-state-versions"] = False
            current = {"id": "sv", "type": "state-versions"} if fault == f"hidden-{name}" else None
            related = {"current-state-version": {"data": current}} if current else {}
            return {"id": f"ws-{name}", "type": "workspaces", "attributes": attributes, "relationships": related}

        def run(name):
            """One that has planned on the service's own machines, and found nothing to do."""
            actions = {"is-confirmable": False, "is-cancelable": False, "is-discardable": False}
            attributes = {"status": "planned_and_finished", "has-changes": False, "actions": actions, "permissions": {}}
            related = {"plan": {"data": {"id": "plan-1", "type": "plans"}}, "workspace": {"data": workspace(name)}}
            return {"id": "run-1", "type": "runs", "attributes": attributes, "relationships": related}

        def version(name):
            attributes = {"hosted-state-download-url": f"https://hcp.example/api/v2/download/{name}"}
            return {
                "id": "sv-" + etag(objects[f"hcp/{name}"])[1:-1],
                "type": "state-versions",
                "attributes": attributes,
            }

        if self.route == "/.well-known/terraform.json":
            return self.reply(200, dict.fromkeys(["tfe.v2", "tfe.v2.1", "tfe.v2.2", "state.v2"], "/api/v2/"))
        if self.route == "/api/v2/ping":
            return self.reply(204, headers={"TFP-API-Version": "2.6"})
        if self.route.startswith("/signed/"):
            return self.reply(200, b"\x02No changes.\n\x03"[int(self.query.get("offset", 0)) :])
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401)
        if fault == "busy" and len(requests) < 6:
            return self.reply(429, headers={"X-RateLimit-Reset": "0.2"})
        sent = json.loads(self.body or "{}").get("data")
        match self.command, *self.route.removeprefix("/api/v2/").replace("/ws-", "/").split("/"):
            case "GET", "organizations", "acme", "entitlement-set":
                attributes = {"state-storage": True, "operations": True}
                answer(200, {"id": "org", "type": "entitlement-sets", "attributes": attributes})
            case "GET", "organizations", "acme", "projects":
                # A workspace is in the project that its name starts with.
                names = {name.split("-")[0] for name in workspaces} & {self.query["filter[names]"]}
                answer(200, [{"id": f"prj-{n}", "type": "projects", "attributes": {"name": n}} for n in names])
            case "POST", "organizations", "acme", "workspaces":
                tags = sent.get("relationships", {}).get("tags", {}).get("data", [])
                workspaces[sent["attributes"]["name"]] = [tag["attributes"]["name"] for tag in tags]
                answer(201, workspace(sent["attributes"]["name"]))
            case "GET", "organizations", "acme", "workspaces":
                tags = set(filter(None, self.query.get("search[tags]", "").split(",")))
                names = [
                    n for n in workspaces if tags <= set(workspaces[n]) and self.query.get("search[name]", "") in n
                ]
                names = [n for n in names if f"prj-{n}".startswith(self.query.get("filter[project][id]", ""))]
                # One to a page, so that every reader must follow the pages.
                page = int(self.query.get("page[number]", 1))
                pages = {
                    "current-page": page,
                    "total-pages": len(names),
                    "next-page": page + 1 if page < len(names) else None,
                }
                answer(200, [workspace(name) for name in names[page - 1 : page]], meta={"pagination": pages})
            case ("GET", "organizations", "acme", "workspaces", name) if name in workspaces:
                answer(200, workspace(name))
            case ("PATCH" | "GET", "workspaces", name) | ("POST", "workspaces", name, "actions", _):
                answer(200, workspace(name))
            case "POST", "workspaces", name, "relationships", "tags":
                workspaces[name] += [tag["attributes"]["name"] for tag in sent]
                self.reply(204)
            case "POST", "workspaces", name, "state-versions":
                if "state" not in sent["attributes"]:
                    return answer(422, None, errors=[{"title": "param is missing or the value is empty: state"}])
                objects[f"hcp/{name}"] = base64.b64decode(sent["attributes"]["state"])
                answer(201, version(name))
            case ("GET", "workspaces", name, "current-state-version") if f"hcp/{name}" in objects:
                self.reply(404) if fault in (f"hidden-{name}", f"forbidden-{name}") else answer(200, version(name))
            case ("POST", "workspaces", _, "configuration-versions") | ("GET", "configuration-versions", _):
                attributes = {"status": "uploaded", "upload-url": "https://hcp.example/signed/upload"}
                answer(200, {"id": "cv-1", "type": "configuration-versions", "attributes": attributes})
            case "POST", "runs":
                runs["run-1"] = sent["relationships"]["workspace"]["data"]["id"].removeprefix("ws-")
                answer(201, run(runs["run-1"]))
            case "GET", "runs", key:
                plan = {"id": "plan-1", "type": "plans", "attributes": {"status": "finished"}}
                answer(200, run(runs[key]), included=[plan, workspace(runs[key])])
            case "GET", "runs", _, "run-events":
                answer(200, [])
            case "GET", "plans", _:
                attributes = {"status": "finished", "log-read-url": "https://hcp.example/signed/log"}
                answer(200, {"id": "plan-1", "type": "plans", "attributes": attributes})
            case "GET", "plans", _, "json-output":
                self.reply(200, {"format_version": "1.2", "planned_values": {}, "applyable": False})
            case "GET", "download", name:
                self.download(f"hcp/{name}")
            case _:
                self.reply(404)


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
