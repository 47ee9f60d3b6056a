# `serve run jobs/serve.py` serves the promoted run on 127.0.0.1:8000. `python jobs/serve.py` is `fourdiff serve`.
# Ray Serve reads any file that it is given as YAML, so each line below is both YAML and Python.
http_options: {"host": "127.0.0.1", "port": 8000}
logging_config: {"enable_access_log": False}
applications: [{"name": "fourdiff", "import_path": "fourdiff_platform.serving.app:build"}]
when_run_by_python: None = __import__("launch").launch("serve")
