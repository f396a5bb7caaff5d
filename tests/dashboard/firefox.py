"""A stock Firefox, driven over its built-in Marionette protocol. Playwright drives only builds of its own."""

import contextlib
import json
import os
import shutil
import socket
import subprocess

from tests.support.service import eventually

EXECUTABLE = shutil.which("firefox-esr") or shutil.which("firefox")
MISSING = "neither firefox-esr nor firefox is on the PATH"
_PATIENCE_SECONDS = 90
_PREFERENCES = {
    "marionette.port": 0,
    # Whatever the switches below miss cannot find its host. The service is reached by its address.
    "network.dns.disabled": True,
    "network.trr.mode": 5,
    "network.proxy.type": 0,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "app.update.disabledForTesting": True,
    "browser.newtabpage.enabled": False,
    "browser.region.network.url": "",
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.usage.uploadEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.systemAddon.update.enabled": False,
    "extensions.update.enabled": False,
    "media.gmp-manager.updateEnabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
}


class Firefox:
    """Elements are named by XPath, and waited for."""

    def __init__(self, stream):
        self._stream = stream
        self._receive()
        self._call("NewSession", timeouts={"implicit": 1000 * _PATIENCE_SECONDS})

    def _receive(self):
        """A message is its length, a colon, and JSON."""
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox closed the connection"
            length += byte
        return json.loads(self._stream.read(int(length)))

    def _call(self, command, **parameters):
        message = json.dumps([0, 0, f"WebDriver:{command}", parameters]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, (command, parameters, error["message"])
        return result.get("value")

    def open(self, url):
        self._call("Navigate", url=url)

    def reload(self):
        self._call("Refresh")

    def find(self, xpath):
        (reference,) = self._call("FindElement", using="xpath", value=xpath).values()
        return reference

    def click(self, xpath):
        self._call("ElementClick", id=self.find(xpath))

    def fill(self, label, text):
        control = self.find(f"//*[@id=//label[.='{label}']/@for]")
        self._call("ElementClear", id=control)
        self._call("ElementSendKeys", id=control, text=text)

    def evaluate(self, expression):
        return self._call("ExecuteScript", script=f"return {expression}", args=[])


@contextlib.contextmanager
def firefox(profile):
    assert EXECUTABLE, MISSING
    lines = [f"user_pref({json.dumps(name)}, {json.dumps(value)});" for name, value in _PREFERENCES.items()]
    (profile / "user.js").write_text("\n".join(lines))
    command = [EXECUTABLE, "--headless", "--marionette", "--no-remote", "--profile", profile]
    variables = os.environ | {"HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"}
    port_file = profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=variables) as process:
        try:
            port = eventually(lambda: port_file.exists() and port_file.read_text(), _PATIENCE_SECONDS)
            address = ("127.0.0.1", int(port))
            with socket.create_connection(address, 2 * _PATIENCE_SECONDS) as link, link.makefile("rwb") as stream:
                yield Firefox(stream)
        finally:
            process.terminate()
