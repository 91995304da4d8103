"""A real S3 server on loopback."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from measure import free_port, server

USER, PASSWORD = "bench", "benchmark"


@contextmanager
def minio(folder: Path) -> Iterator[int]:
    """It has the bucket `states`, and gives its port."""
    port = free_port()
    settings = ["MINIO_UPDATE=off", "MINIO_BROWSER=off", f"MINIO_ROOT_USER={USER}", f"MINIO_ROOT_PASSWORD={PASSWORD}"]
    signed = ["--aws-sigv4", "aws:amz:us-east-1:s3", "-u", f"{USER}:{PASSWORD}"]
    make_bucket = ["curl", "-sf", "-X", "PUT", *signed, f"http://127.0.0.1:{port}/states"]
    with server(folder, ["env", *settings, "minio", "server", "--address", f"127.0.0.1:{port}", "data"], make_bucket):
        yield port


def s3_backend(port: int, key: str) -> dict[str, object]:
    """The body of a `terraform` block."""
    skips = ["skip_credentials_validation", "skip_requesting_account_id", "skip_metadata_api_check", "use_path_style"]
    place = {"bucket": "states", "key": key, "region": "us-east-1", "endpoints": {"s3": f"http://127.0.0.1:{port}"}}
    return {"backend": {"s3": {**place, "access_key": USER, "secret_key": PASSWORD, **dict.fromkeys(skips, True)}}}
