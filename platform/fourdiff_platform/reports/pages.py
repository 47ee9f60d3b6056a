"""Self-contained HTML pages. Every value is escaped."""

import base64

import jinja2


def render(template: str, **values: object) -> bytes:
    loader = jinja2.PackageLoader("fourdiff_platform.reports")
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["png"] = lambda data: "data:image/png;base64," + base64.b64encode(data).decode()
    return environment.get_template(template).render(values).encode()
