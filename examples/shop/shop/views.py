from django.contrib.auth.decorators import login_required, permission_required
from django.forms import modelform_factory
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404, render
from django.views.decorators.cache import cache_control, never_cache
from django.views.decorators.http import require_GET, require_POST

from cacheshield.django import cache_page, tag_page

from . import catalogue, counter
from .models import Product

PriceForm = modelform_factory(Product, fields=["price"])


@cache_page(300)
def home(request: HttpRequest) -> HttpResponse:
    products = list(Product.objects.order_by("name")[:6])
    tag_page(request, [f"product:{each.slug}" for each in products])
    return render(request, "listing.html", {"title": "Welcome", "products": products})


@cache_page(300, tags=["category:{category}"])
def listing(request: HttpRequest, category: str) -> HttpResponse:
    if not (products := catalogue.listing(category)):
        raise Http404
    return render(request, "listing.html", {"title": category, "products": products})


@require_GET
def product(request: HttpRequest, slug: str) -> HttpResponse:
    """The guard and the counter stand outside the cached page, so they see every request."""
    _find(slug)
    response = _product_page(request, slug=slug)
    counter.record(slug)
    return response


@cache_page(300, tags=["product:{slug}"])
def _product_page(request: HttpRequest, slug: str) -> HttpResponse:
    # A product that was read before this render began could predate an invalidation.
    return render(request, "product.html", {"product": _find(slug)})


@never_cache
def view_count(request: HttpRequest, slug: str) -> HttpResponse:
    _find(slug)
    return JsonResponse({"views": counter.total(slug)})


@require_POST
@permission_required("shop.change_product", raise_exception=True)
def change_price(request: HttpRequest, slug: str) -> HttpResponse:
    form = PriceForm(request.POST, instance=get_object_or_404(Product, slug=slug))
    if not form.is_valid():
        return JsonResponse(form.errors, status=400)
    form.save()  # apps.py ties a product to its tags.
    return HttpResponse(status=204)


@cache_control(private=True, max_age=0)
@cache_page(60)
@login_required
def account(request: HttpRequest) -> HttpResponse:
    """It reads the session, so each session gets a copy of its own."""
    return render(request, "account.html", {"user": request.user})


def _find(slug: str) -> Product:
    if (found := catalogue.product(slug)) is None:
        raise Http404
    return found
