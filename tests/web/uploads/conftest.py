"""These tests need no good answers, so they run on the tiny model."""

import pytest


@pytest.fixture
def service(keyed):
    return keyed


@pytest.fixture
def new_page(new_page):
    new_page.add_init_script("sessionStorage.setItem('fewsight.key', 'secret')")
    return new_page
