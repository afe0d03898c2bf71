"""A visitor's requests, with its cookies."""

from http.client import HTTPConnection, HTTPResponse
from http.cookies import SimpleCookie
from urllib.parse import urlencode


class Browser:
    def __init__(self) -> None:
        self.user: str | None = None
        self._cookies = SimpleCookie()

    def log_in(self, connection: HTTPConnection, user: str, password: str) -> None:
        self.request(connection, "/login")
        self.request(connection, "/login", 302, {"username": user, "password": password})
        self.user = user

    def request(
        self,
        connection: HTTPConnection,
        path: str,
        status: int = 200,
        form: dict[str, object] | None = None,
    ) -> tuple[str, HTTPResponse]:
        """A GET, or a POST of `form`. Any other status than `status` is an error."""
        cookies = "; ".join(f"{name}={cookie.value}" for name, cookie in self._cookies.items())
        headers = {"Cookie": cookies} if cookies else {}
        if form is None:
            connection.request("GET", path, headers=headers)
        else:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
            headers["X-CSRFToken"] = self._cookies["csrftoken"].value
            connection.request("POST", path, urlencode(form), headers)
        response = connection.getresponse()
        text = response.read().decode()
        if response.status != status:
            raise RuntimeError(f"{path} answered {response.status}, not {status}: {text[:300]!r}")
        for cookie in response.headers.get_all("Set-Cookie", []):
            self._cookies.load(cookie)
        return text, response
