from django.contrib.auth.views import LoginView
from django.urls import path

from . import views

urlpatterns = [
    path("", views.home, name="home"),
    path("categories/<slug:category>", views.listing, name="listing"),
    path("products/<slug:slug>", views.product, name="product"),
    path("products/<slug:slug>/views", views.view_count, name="view_count"),
    path("products/<slug:slug>/price", views.change_price),
    path("account", views.account, name="account"),
    path("login", LoginView.as_view(), name="login"),
]
