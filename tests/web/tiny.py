"""Fixtures for the tests that need no good answers, and so run on the tiny model."""

import pytest


@pytest.fixture
def service(keyed):
    return keyed


@pytest.fixture
def new_page(new_page):
    new_page.add_init_script(
        "sessionStorage.getItem('fewsight.key') ?? sessionStorage.setItem('fewsight.key', 'secret')"
    )
    return new_page
