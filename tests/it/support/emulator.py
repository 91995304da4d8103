"""As much of GitLab, Google Cloud Storage, Azure Blob Storage and HCP Terraform as Terraform and tfleet use.

Usage: emulator.py PORT CERTIFICATES. It serves plain HTTP, and as a proxy it answers every CONNECT itself.
"""

import base64
import email
import hashlib
import json
import ssl
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
TLS.load_cert_chain(f"{sys.argv[2]}/server.pem", f"{sys.argv[2]}/server.key")
TOKEN = "emulator-secret-token"
DATE = "Mon, 01 Jan 2024 00:00:00 GMT"
objects, metadata, leases, workspaces, requests = {}, {}, {}, {}, []
fault = "none"


def etag(data):
    return f'"{hashlib.md5(data).hexdigest()}"'


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *args):
        pass

    def do_CONNECT(self):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        Handler(TLS.wrap_socket(self.connection, server_side=True), self.client_address, self.server)
        self.close_connection = True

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
        global fault
        url = urlsplit(self.path)
        self.route, self.body = unquote(url.path), self.read_body()
        self.query = {name: values[0] for name, values in parse_qs(url.query).items()}
        host = self.headers["Host"]
        if self.route.startswith("/fault/"):
            fault, seen = self.route.removeprefix("/fault/"), requests[:]
            requests.clear()
            return self.reply(200, seen)
        if fault == "hang":
            return time.sleep(600)
        if fault.isdigit():
            return self.reply(int(fault), f"refused {self.headers['Authorization']}".encode())
        if self.route.endswith("/token"):
            return self.reply(200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})
        service = {"storage": self.gcs, "account": self.azure, "hcp": self.hcp}.get(host.split(".")[0], self.gitlab)
        service()

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = serve

    def download(self, key, headers=None):
        if key not in objects or fault == "missing":
            return self.reply(404, headers={"x-ms-error-code": "BlobNotFound"})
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
        if self.headers["Authorization"] != "Basic " + base64.b64encode(f"tester:{TOKEN}".encode()).decode():
            return self.reply(401)
        if self.command == "GET":
            return self.download(self.route)
        objects[self.route] = self.body
        self.reply(200)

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
        if self.command == "DELETE":
            objects.pop(key, None)
            return self.reply(204)
        if key in objects and self.route.startswith("/storage/") and self.query.get("alt") != "media":
            return self.reply(200, {"name": name, "bucket": "states", "generation": "1"})
        if key in objects and metadata[key] != self.headers["x-goog-encryption-key-sha256"]:
            return self.reply(400)
        self.download(key)

    def azure(self):
        if not self.headers["Authorization"] and "sig" not in self.query:
            return self.reply(403)
        key, action = "azure" + self.route.removeprefix("/states"), self.query.get("comp")
        if action == "list":
            about = f"<Last-Modified>{DATE}</Last-Modified><Content-Length>1</Content-Length><Content-Type/>"
            items = "".join(
                f"<Blob><Name>{n}</Name><Properties>{about}</Properties></Blob>" for n in self.listing("azure")
            )
            document = f"<EnumerationResults><Blobs>{items}</Blobs></EnumerationResults>"
            return self.reply(200, document.encode(), {"Content-Type": "application/xml"})
        if action == "lease":
            leases[key] = self.headers["x-ms-proposed-lease-id"]
            return self.reply(201 if leases[key] else 200, headers={"x-ms-lease-id": leases[key] or ""})
        if self.command == "PUT":
            metadata[key] = {
                name: value for name, value in self.headers.items() if name.lower().startswith("x-ms-meta-")
            }
            if not action:
                objects[key] = self.body
            return self.reply(200 if action else 201)
        status = "locked" if leases.get(key) else "unlocked"
        self.download(key, {"x-ms-lease-status": status, "Content-Type": "application/json", **metadata.get(key, {})})

    def hcp(self):
        def answer(status, data, **more):
            headers = {"Content-Type": "application/vnd.api+json"}
            self.reply(status, json.dumps({"data": data, **more}).encode(), headers)

        def workspace(name):
            attributes = {
                "name": name,
                "execution-mode": "local",
                "terraform-version": "latest",
                "tag-names": workspaces[name],
            }
            return {"id": f"ws-{name}", "type": "workspaces", "attributes": attributes}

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
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.reply(401)
        sent = json.loads(self.body or "{}").get("data")
        match self.command, *self.route.removeprefix("/api/v2/").replace("/ws-", "/").split("/"):
            case "GET", "organizations", "acme", "entitlement-set":
                answer(200, {"id": "org", "type": "entitlement-sets", "attributes": {"state-storage": True}})
            case "POST", "organizations", "acme", "workspaces":
                tags = sent.get("relationships", {}).get("tags", {}).get("data", [])
                workspaces[sent["attributes"]["name"]] = [tag["attributes"]["name"] for tag in tags]
                answer(201, workspace(sent["attributes"]["name"]))
            case "GET", "organizations", "acme", "workspaces":
                tags = set(filter(None, self.query.get("search[tags]", "").split(",")))
                names = [
                    n for n in workspaces if tags <= set(workspaces[n]) and self.query.get("search[name]", "") in n
                ]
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
                answer(200, version(name))
            case "GET", "download", name:
                self.download(f"hcp/{name}")
            case _:
                self.reply(404)


ThreadingHTTPServer.request_queue_size = 128
ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
