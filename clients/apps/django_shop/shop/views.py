import json
from typing import Any
from uuid import UUID

from django.http import HttpRequest, HttpResponse, JsonResponse
from django.views import View

from . import catalogue


class ProductView(View):
    def get(self, request: HttpRequest, id: UUID) -> HttpResponse:
        return _found(catalogue.page(id, request.LANGUAGE_CODE))

    def put(self, request: HttpRequest, id: UUID) -> HttpResponse:
        catalogue.save(id, json.loads(request.body))
        return HttpResponse(status=204)

    def delete(self, request: HttpRequest, id: UUID) -> HttpResponse:
        catalogue.delete(id)
        return HttpResponse(status=204)


def teaser(request: HttpRequest, id: UUID) -> HttpResponse:
    return _found(catalogue.teaser(id, request.LANGUAGE_CODE))


def shelf(request: HttpRequest) -> HttpResponse:
    ids = map(UUID, request.GET.getlist("id"))
    return JsonResponse([catalogue.page(id, request.LANGUAGE_CODE) for id in ids], safe=False)


def _found(value: dict[str, Any] | None) -> HttpResponse:
    return JsonResponse(value, safe=False, status=404 if value is None else 200)
