from tests.web.tiny import new_page, service

__all__ = ["new_page", "service"]
