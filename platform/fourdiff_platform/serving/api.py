"""The HTTP interface. Its event loop neither decodes nor predicts, so health checks answer under any load."""

import asyncio
import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.resources import files
from typing import Annotated, Any
from urllib.parse import quote

import torch
from fastapi import Depends, FastAPI, Form, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Histogram, generate_latest

from fourdiff_core.batch import Batch
from fourdiff_core.errors import FourdiffError, InputError
from fourdiff_platform.reports.pages import render
from fourdiff_platform.serving import limits
from fourdiff_platform.serving.answers import Photograph, Pictures, Refusal, png
from fourdiff_platform.serving.batching import SMALL, Batcher
from fourdiff_platform.serving.forms import Translate, Upload, View
from fourdiff_platform.serving.guard import RETRY, Guard
from fourdiff_platform.serving.model_watcher import ModelWatcher, Served
from fourdiff_platform.serving.scene import Scene
from fourdiff_platform.serving.uploads import Photographs

CODING_THREADS = 2  # each may hold a decoded photograph of 64 megapixels
_FORM = Form(media_type="multipart/form-data")
_PAGE = files("fourdiff_platform.serving") / "page"
_PAGE_TYPES = {"js": "text/javascript", "css": "text/css"}
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data: blob:; style-src 'self' 'unsafe-inline'",
    "Cache-Control": "no-cache",
}
_REASONS = {
    400: "The body is not a whole form.",
    401: "The bearer token is missing or wrong.",
    403: "There is no token, and the request came by another name than localhost or from another page.",
    410: "The replica does not hold the photograph of an exo_id. Send the file again.",
    413: "The request is too large.",
    422: "A field is wrong.",
    503: "The queue is full, no model is loaded, or a network could not be downloaded. See Retry-After.",
}
_REFUSALS: Any = {status: {"model": Refusal, "description": reason} for status, reason in _REASONS.items()}


def create_api(watcher: ModelWatcher, token: str | None, threads: int) -> FastAPI:
    api = FastAPI(title="fourdiff", version="1", docs_url=None, redoc_url=None, responses=_REFUSALS)
    secured = [Depends(HTTPBearer(auto_error=False))] if token else []  # for the OpenAPI document; `Guard` checks it
    registry = CollectorRegistry()
    buckets = [0.005 * 2**power for power in range(15)]
    seconds = Histogram("fourdiff_request_seconds", "Latency.", ["path", "status"], registry=registry, buckets=buckets)
    sizes = Histogram("fourdiff_batch_images", "Images in a batch.", registry=registry, buckets=[1, 2, 4, 8, 16, 32])
    batcher = Batcher(threads, sizes.observe)
    coders, kept = ThreadPoolExecutor(CODING_THREADS), Photographs()

    async def aside[T](work: Callable[[], T], served: Served) -> T:
        def run() -> T:
            torch.set_num_threads(1 if served.pipeline.config.size < SMALL else threads)
            return work()

        return await asyncio.wrap_future(coders.submit(run))

    def current() -> Served:
        if watcher.served is None:
            raise HTTPException(503, watcher.problem, RETRY)
        return watcher.served

    @api.exception_handler(FourdiffError)
    async def refuse(request: Request, error: FourdiffError) -> Response:
        status, headers = (422, None) if isinstance(error, InputError) else (503, RETRY)
        return JSONResponse({"detail": str(error)}, status, headers)

    @api.exception_handler(RequestValidationError)
    async def refuse_field(request: Request, error: RequestValidationError) -> Response:
        # A place is "body", the field's name, and then an index if the field is repeated.
        problems = (f"{str(problem['loc'][:2][-1])[:80]} is wrong: {problem['msg']}." for problem in error.errors())
        return JSONResponse({"detail": " ".join(problems)}, 422)

    answers: Any = {200: {"model": Pictures, "content": {"image/png": {}}, "description": "A PNG, or JSON."}}

    @api.post("/v1/translate", responses=answers, dependencies=secured)
    async def translate(form: Annotated[Translate, _FORM]) -> Response:
        """Generates the wearer's view. The answer is a PNG, unless samples, prior, depth or seen ask for more."""
        served = current()
        scene = await aside(lambda: Scene.of(form, served, kept, form.seed), served)
        seeds = [(form.seed + i) % 2**32 for i in range(form.samples)]
        batch = replace(Batch.join([scene.batch] * form.samples), seeds=seeds)
        prediction = await asyncio.wrap_future(batcher.submit(served.pipeline, batch, form.steps, form.exact))

        def answer() -> Response:
            if not prediction.ego.isfinite().all():
                raise InputError("exo_K, ego_K or ego_from_exo is too extreme for the model: its image is not finite.")
            remarks = scene.remarks(prediction.rows(slice(1)))
            parts = {part for part in ("prior", "depth", "seen") if getattr(form, part)}
            if form.samples == 1 and not parts:
                pose = {"Fourdiff-Ego-From-Exo": json.dumps(scene.poses[0])}
                return Response(png(prediction.ego[0]), 200, _headers(served, remarks) | pose, "image/png")
            pictures = Pictures.of(scene, prediction, parts, remarks, served.description)
            return JSONResponse(pictures.model_dump(), 200, _headers(served, remarks))

        return await aside(answer, served)

    @api.post("/v1/preview", dependencies=secured)
    async def preview(form: Annotated[View, _FORM], response: Response) -> Pictures:
        """The pose, the depth and the prior, with nothing generated: quick enough to follow a pointer.

        A pose that sees nothing gets a remark here, and not a refusal."""
        served = current()

        def answer() -> Pictures:
            scene = Scene.of(form, served, kept)
            prediction = served.pipeline.preview(scene.batch)
            try:
                remarks = scene.remarks(prediction)
            except InputError as error:
                remarks = [str(error)]
            response.headers.update(_headers(served, remarks))
            return Pictures.of(scene, prediction, {"prior", "depth", "seen"}, remarks, served.description)

        return await aside(answer, served)

    @api.post("/v1/photograph", dependencies=secured)
    async def photograph(form: Annotated[Upload, _FORM]) -> Photograph:
        """Reads a photograph, and keeps it in memory until newer ones take its place."""
        served = current()
        return await aside(lambda: Photograph.of(*kept.keep(form.exo), served.description), served)

    @api.get("/v1/model", dependencies=secured)
    async def model() -> dict[str, Any]:
        """What is loaded, with its step and validation scores. `problem` says why a newer choice is not."""
        maxima = {name.removeprefix("MAX_").lower(): x for name, x in vars(limits).items() if name.startswith("MAX_")}
        return current().description | {"problem": watcher.problem, "limits": maxima}

    @api.get("/v1/examples", dependencies=secured)
    async def examples() -> list[dict[str, Any]]:
        """The page's photographs in base64, each with its exo_fov, head and target."""
        return current().examples

    @api.get("/healthz")
    async def health() -> dict[str, str]:
        """200 once a model is loaded. It needs no token."""
        if watcher.served is None:
            raise HTTPException(503, "No model is loaded; /v1/model says why. `fourdiff demo` trains one.", RETRY)
        return {"status": "ok"}

    @api.get("/metrics", response_class=Response, dependencies=secured)
    async def metrics() -> Response:
        """Histograms of latency and batch size for Prometheus, from the replica that answers."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    @api.get("/", include_in_schema=False)
    async def page() -> Response:
        return HTMLResponse((_PAGE / "page.html").read_bytes(), headers=_PAGE_HEADERS)

    @api.get("/page/{name}", include_in_schema=False)
    async def page_file(name: str) -> Response:
        if (kind := _PAGE_TYPES.get(name.rpartition(".")[2])) and name in {file.name for file in _PAGE.iterdir()}:
            return Response((_PAGE / name).read_bytes(), 200, _PAGE_HEADERS, kind)
        raise HTTPException(404)

    @api.get("/docs", include_in_schema=False)
    def docs(request: Request) -> Response:
        values = {"spec": api.openapi(), "reasons": _REASONS, "address": request.base_url, "token": limits.TOKEN}
        return HTMLResponse(render("api.html", **values, needs_token=bool(token)), headers=_PAGE_HEADERS)

    paths = {getattr(route, "path", None) for route in api.routes}

    def observe(path: str, status: int, took: float) -> None:
        seconds.labels(path if path in paths else "other", status).observe(took)

    api.add_middleware(Guard, token=token, observe=observe)
    return api


def _headers(served: Served, remarks: list[str]) -> dict[str, str]:
    """In ASCII, whatever a path or a remark holds."""
    return {"Fourdiff-Model": quote(served.description["checkpoint"], "/:@"), "Fourdiff-Remarks": json.dumps(remarks)}
