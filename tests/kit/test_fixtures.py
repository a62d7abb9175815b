import os

from ethos_runtime.testing.fixtures import ethos_home  # noqa: F401


def test_the_developers_keys_and_services_are_hidden_from_a_plugins_tests(request, monkeypatch):
    names = {"BRAVE_API_KEY", "ETHOS_MODEL", "OLLAMA_HOST", "SEARXNG_URL", "OTEL_EXPORTER_OTLP_ENDPOINT"}
    for name in names:
        monkeypatch.setenv(name, "set")
    request.getfixturevalue("ethos_home")
    assert names & os.environ.keys() == set()
