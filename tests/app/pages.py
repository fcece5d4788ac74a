"""Running one page without a browser."""

from streamlit.testing.v1 import AppTest

from passlens.app.state import SessionState


def _script(module):
    import importlib

    from passlens.app.widgets import reporting_errors

    with reporting_errors():
        importlib.import_module(f"passlens.app.views.{module}").show()


def open_page(module, bench, **link):
    """A new session on `bench`, as after a reload."""
    app = AppTest.from_function(_script, args=(module,), default_timeout=60)
    app.session_state["workbench"], app.session_state["session"] = bench, SessionState(link=link)
    app.query_params.update(link)
    assert not app.run().exception
    return app


def labelled(widgets, label):
    return next(widget for widget in widgets if widget.label.startswith(label))


def press(app, label):
    assert not labelled(app.button, label).click().run().exception


def texts(elements):
    """As they read, without the escapes."""
    return [element.value.replace("\\", "").replace("\u2060", "") for element in elements]
