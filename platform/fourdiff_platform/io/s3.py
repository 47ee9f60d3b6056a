"""The S3 clients. Arrow's reads; boto3 writes, because Arrow's streams commit what they hold even after an error."""

import os
import threading
from functools import cache
from typing import Any, BinaryIO

import pyarrow as pa
from pyarrow import fs

REQUESTS_AT_ONCE = 32
CONNECT_SECONDS, REQUEST_SECONDS = 3, 60
_REFUSALS = ("accessdenied", "nosuchbucket", "invalidaccesskeyid", "signaturedoesnotmatch", "http status 403", "(403)")
_making_client = threading.Lock()


def filesystem(bucket: str) -> fs.S3FileSystem:
    return _filesystem(bucket, os.environ.get("AWS_ENDPOINT_URL"), os.getpid())  # a fork cannot use its parent's


def upload(source: BinaryIO, path: str) -> None:
    """The object appears whole or not at all. A failure of S3 is an OSError, as Arrow's are."""
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError

    bucket, _, key = path.partition("/")
    with _making_client:
        client = _client(filesystem(bucket).region, os.environ.get("AWS_ENDPOINT_URL"), os.getpid())
    try:
        client.upload_fileobj(source, bucket, key)
    except NoCredentialsError as error:
        raise OSError(f"AccessDenied: {error}") from error
    except (Boto3Error, BotoCoreError, ClientError) as error:
        raise OSError(str(error)) from error


def is_refusal(error: OSError) -> bool:
    return any(refusal in str(error).lower().replace("_", "") for refusal in _REFUSALS)


@cache
def _filesystem(bucket: str, endpoint: str | None, process: int) -> fs.S3FileSystem:
    pa.set_io_thread_count(max(pa.io_thread_count(), REQUESTS_AT_ONCE))
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=os.environ.get("AWS_REGION", "us-east-1") if endpoint else fs.resolve_s3_region(bucket),
        connect_timeout=CONNECT_SECONDS,
        request_timeout=REQUEST_SECONDS,
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
        allow_delayed_open=True,
    )


@cache
def _client(region: str, endpoint: str | None, process: int) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=CONNECT_SECONDS,
        read_timeout=REQUEST_SECONDS,
        retries={"total_max_attempts": 1},  # `Location.patiently` does the retrying
        max_pool_connections=REQUESTS_AT_ONCE,
        request_checksum_calculation="when_required",  # servers other than Amazon's refuse its newer checksums
    )
    return boto3.Session().client("s3", region_name=region, endpoint_url=endpoint, config=config)
