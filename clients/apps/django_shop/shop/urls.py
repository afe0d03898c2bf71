from django.urls import path

from . import views

urlpatterns = [
    path("products/<uuid:id>", views.ProductView.as_view()),
    path("teasers/<uuid:id>", views.teaser),
    path("shelf", views.shelf),
]
