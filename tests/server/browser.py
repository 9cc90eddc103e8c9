"""Drives one tab of headless Chromium through its DevTools pipe. It can reach only 127.0.0.1."""

import base64
import json
import os
import select
import subprocess

from server_process import PATIENCE, wait_until

FLAGS = [
    "--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking", "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe",
]  # fmt: skip


class Browser:
    def __init__(self, profile):
        # Chromium reads commands from descriptor 3, and answers on 4.
        words = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", *FLAGS]
        self.process = subprocess.Popen(
            [*words, f"--user-data-dir={profile}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        self.unread, self.calls, self.session, self.exceptions = b"", 0, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", **target, flatten=True)
        self.call("Runtime.enable")

    def close(self):
        with self.process:
            self.process.stdin.close()

    def call(self, method, **params):
        self.calls += 1
        command = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(command).encode() + b"\0")
        self.process.stdin.flush()
        while True:
            while b"\0" not in self.unread:
                assert select.select([self.process.stdout], [], [], PATIENCE)[0], "Chromium is silent"
                piece = os.read(self.process.stdout.fileno(), 1 << 20)
                assert piece, "Chromium has ended"
                self.unread += piece
            text, self.unread = self.unread.split(b"\0", 1)
            message = json.loads(text)
            if message.get("method") == "Runtime.exceptionThrown":
                self.exceptions.append(message["params"])
            if message.get("id") == self.calls:
                assert "error" not in message, message
                return message["result"]

    def value(self, script):
        result = self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in result, result
        return result["result"].get("value")

    def wait(self, script):
        return wait_until(lambda: self.value(script))

    def open(self, url, width=1200, height=800, scheme="light"):
        self.call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )
        self.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])
        self.value("window.isOld = true")
        self.call("Page.navigate", url=url)
        self.wait("!window.isOld && document.readyState == 'complete'")

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(each => each.textContent)")

    def click(self, name):
        """With the mouse, so it fails to reach an element that is hidden or covered."""
        self.value(f"document.getElementById({name!r}).scrollIntoView({{block: 'nearest'}})")
        box = self.value(f"document.getElementById({name!r}).getBoundingClientRect().toJSON()")
        assert box["width"], f"{name} is hidden"
        at = {"x": box["x"] + box["width"] / 2, "y": box["y"] + box["height"] / 2}
        for kind in ("mousePressed", "mouseReleased"):
            self.call("Input.dispatchMouseEvent", type=kind, **at, button="left", clickCount=1)

    def fill(self, name, text):
        self.click(name)
        self.value("document.activeElement.select()")
        self.call("Input.insertText", text=str(text))

    def enter(self, shift=False):
        key = {"key": "Enter", "windowsVirtualKeyCode": 13, "modifiers": 8 * shift}
        self.call("Input.dispatchKeyEvent", type="keyDown", text="\r", **key)
        self.call("Input.dispatchKeyEvent", type="keyUp", **key)

    def screenshot(self):
        return base64.b64decode(self.call("Page.captureScreenshot")["data"])
