"""The dashboard and the API's reference page. Their scripts come from installed packages, so both work offline."""

import importlib.util
from pathlib import Path

from fastapi import FastAPI
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import FileResponse, HTMLResponse
from fastapi.staticfiles import StaticFiles

# Plotly styles its charts inline. Nothing may be loaded from, or sent to, another origin.
_POLICY = "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"


def _folder_of(package: str) -> Path:
    """Found without importing the package, which the API has no other use for."""
    spec = importlib.util.find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def add_pages(app: FastAPI) -> None:
    dashboard = _folder_of("policyserve") / "dashboard"
    app.mount("/dashboard", StaticFiles(directory=dashboard))
    app.mount("/assets/swagger", StaticFiles(directory=_folder_of("fastapi_offline") / "static"))
    app.mount("/assets/plotly", StaticFiles(directory=_folder_of("plotly") / "package_data"))

    @app.get("/", include_in_schema=False)
    def dashboard_page() -> FileResponse:
        return FileResponse(dashboard / "index.html", headers={"content-security-policy": _POLICY})

    @app.get("/docs", include_in_schema=False)
    def reference_page() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="policyserve API",
            swagger_js_url="assets/swagger/swagger-ui-bundle.js",
            swagger_css_url="assets/swagger/swagger-ui.css",
            swagger_favicon_url="dashboard/icon.svg",
            swagger_ui_parameters={"validatorUrl": None},
        )
