"""A stand-in for the Hugging Face Hub on loopback, with as much of its HTTP interface as the real client uses."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TOKEN = "hf_test"


class Hub(ThreadingHTTPServer):
    def __init__(self, port):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{port}"
        self.private, self.commits, self.large_files = {}, {}, {}  # a repository's commits are oldest first
        self.failures = 0  # requests that are still to get a 503
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def commit(self, repository, files):
        self.private.setdefault(repository, False)
        commits = self.commits.setdefault(repository, {})
        sha = hashlib.sha1(f"{repository}{len(commits)}".encode()).hexdigest()
        commits[sha] = self.files(repository) | files
        return sha

    def commit_folder(self, repository, folder):
        return self.commit(repository, {file.name: file.read_bytes() for file in folder.iterdir()})

    def files(self, repository):
        return [{}, *self.commits.get(repository, {}).values()][-1]


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def answer(self, value, status=200, headers=()):
        body = value if isinstance(value, bytes) else json.dumps(value).encode()
        self.send_response(status)
        for name, text in [("Content-Length", len(body)), *dict(headers).items()]:
            self.send_header(name, str(text))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def do_GET(self):
        hub, path = self.server, self.path.partition("?")[0]
        if hub.failures:
            hub.failures -= 1
            return self.answer({}, 503)
        match = re.fullmatch(r"/(?:api/models/)?([^/]+/[^/]+)(?:/resolve/([^/]+)/(.+))?", path)
        repository, revision, name = match.groups() if match else (None, None, None)
        allowed = self.headers.get("Authorization") == f"Bearer {TOKEN}" or not hub.private.get(repository)
        if repository not in hub.private or not allowed:
            return self.answer({}, 404, {"X-Error-Code": "RepoNotFound"})
        if name is None:
            siblings = [{"rfilename": name} for name in hub.files(repository)]
            return self.answer({"id": repository, "private": hub.private[repository], "siblings": siblings})
        sha = list(hub.commits[repository])[-1] if revision == "main" else revision
        if (data := hub.commits[repository].get(sha, {}).get(name)) is None:
            return self.answer({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": sha})
        self.answer(data, headers={"X-Repo-Commit": sha, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'})

    do_HEAD = do_GET

    def do_PUT(self):
        if self.path.endswith("/settings"):
            self.server.private["/".join(self.path.split("/")[3:5])] = (
                json.loads(self.body()).get("visibility") != "public"
            )
        else:
            self.server.large_files[self.path.rpartition("/")[2]] = self.body()
        self.answer({})

    def do_POST(self):
        hub, path, body = self.server, self.path.partition("?")[0], self.body()
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.answer({"error": "Invalid credentials"}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            repository = f"{asked['organization']}/{asked['name']}"
            status = 409 if repository in hub.private else 200
            hub.private.setdefault(repository, bool(asked.get("private")) or asked.get("visibility") == "private")
            return self.answer({"url": f"{hub.url}/{repository}"}, status)
        if "/preupload/" in path:
            modes = {
                x["path"]: "lfs" if x["path"].endswith(".safetensors") else "regular" for x in json.loads(body)["files"]
            }
            return self.answer(
                {"files": [{"path": x, "uploadMode": mode, "shouldIgnore": False} for x, mode in modes.items()]}
            )
        if path.endswith("/objects/batch"):
            objects = [
                x | {"actions": {"upload": {"href": f"{hub.url}/large/{x['oid']}"}}}
                for x in json.loads(body)["objects"]
            ]
            return self.answer({"transfer": "basic", "objects": objects})
        if "/commit/" in path:
            repository, files = "/".join(path.split("/")[3:5]), {}
            for line in map(json.loads, body.splitlines()):
                if line["key"] == "file":
                    files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
                elif line["key"] == "lfsFile":
                    files[line["value"]["path"]] = hub.large_files[line["value"]["oid"]]
            sha = hub.commit(repository, files)
            return self.answer({"commitUrl": f"{hub.url}/{repository}/commit/{sha}", "commitOid": sha})
        self.answer({})
