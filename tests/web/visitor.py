"""A browser with no JavaScript, which shows what it is sent."""

import html
import http.client
import re
import ssl
from typing import NamedTuple
from urllib.parse import urlsplit

import psutil

from kuntur.protocol.dashboard import LINK, Link, LinkQuery
from tests.support.pools import DEADLINE, until


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def text(self):
        return " ".join(html.unescape(re.sub(r"<[^>]*>", "", self.body)).split())


def link_to(pool):
    return pool.client.connection.call(LINK.path, LinkQuery(), Link).url


def dashboard_of(pool):
    def find():
        try:
            children = pool.process("scheduler").children()
            return next((child for child in children if "kuntur.web.main" in child.cmdline()), None)
        except psutil.Error:
            return None

    return until(find, "the dashboard")


class Visitor:
    def __init__(self, link):
        self.address = urlsplit(link.strip())
        self.origin = f"{self.address.scheme}://{self.address.netloc}"
        self.welcome = self.send("GET", f"{self.address.path}?{self.address.query}")
        assert self.welcome.status == 303, self.welcome.text
        self.base = self.welcome.headers["Location"].rstrip("/")
        self.cookie = self.welcome.headers["Set-Cookie"].partition(";")[0]
        self.session = self.cookie.partition("=")[2]

    def send(self, method, path, **headers):
        if self.address.scheme == "https":
            context = ssl._create_unverified_context()
            connection = http.client.HTTPSConnection(self.address.netloc, timeout=DEADLINE, context=context)
        else:
            connection = http.client.HTTPConnection(self.address.netloc, timeout=DEADLINE)
        try:
            connection.request(method, path, headers={name: text for name, text in headers.items() if text})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def get(self, path, **headers):
        return self.send("GET", self.base + path, **{"Cookie": self.cookie} | headers)

    def post(self, path, **headers):
        return self.send("POST", self.base + path, **{"Cookie": self.cookie, "Origin": self.origin} | headers)

    def read(self, path):
        """Waits for the files that the page shows, as an open page would."""

        def whole():
            reply = self.get(path)
            assert reply.status == 200, reply.text
            return not re.search("slow to answer|does not answer|is busy with", reply.text) and reply.text

        return until(whole, path)
