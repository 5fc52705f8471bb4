from services.browser import browser, page

__all__ = ["browser", "page"]
