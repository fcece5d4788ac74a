"""The app's look, in light and dark. It uses the system's fonts or Streamlit's own."""

from __future__ import annotations

THEME = {
    "theme.baseFontSize": 14,
    "theme.baseRadius": "0.45rem",
    "theme.headingFontSizes": ["1.6rem", "1.3rem", "1.1rem", "1rem", "1rem", "1rem"],
    "theme.metricValueFontSize": "1.5rem",
    "theme.paddingTop": "0.5rem",
    "theme.paddingBottom": "0.5rem",
    "theme.showWidgetBorder": True,
    "theme.light.primaryColor": "#3b5bdb",
    "theme.light.backgroundColor": "#ffffff",
    "theme.light.secondaryBackgroundColor": "#f4f6f9",
    "theme.light.textColor": "#1c2230",
    "theme.light.borderColor": "#dde2ea",
    "theme.dark.primaryColor": "#6c8cff",
    "theme.dark.backgroundColor": "#12151c",
    "theme.dark.secondaryBackgroundColor": "#1c212b",
    "theme.dark.textColor": "#e4e8f0",
    "theme.dark.borderColor": "#303746",
}

BACKGROUND = "light-dark({}, {})".format(
    THEME["theme.light.backgroundColor"], THEME["theme.dark.backgroundColor"]
)

PAGE_CSS = """
[data-testid="stMainBlockContainer"] { padding-left: 1.25rem; padding-right: 1.25rem; }
[data-testid="stLayoutWrapper"]:has(> .st-key-tab_script) { display: none; }
/* Streamlit's own export would let a name such as "=cmd()" into a spreadsheet as a formula. */
[data-testid="stElementToolbarButton"]:has([aria-label="Download as CSV"]) { display: none; }
/* This Stop would end the page's script and leave the work running. Long work has its own. */
[data-testid="stStatusWidget"] button { display: none; }
/* Streamlit writes white on the primary colour, which in the dark theme is a light one. */
[data-testid^="stBaseButton-primary"]:enabled,
[data-testid="stMultiSelect"] :is([data-tag], [data-baseweb="tag"]) {
  color: light-dark(#ffffff, #0b0e14) !important;
}
[data-testid^="stBaseButton-primary"]:enabled:is(:hover, :active, :focus-visible) {
  background-color: light-dark(#2f49af, #93aaff) !important;
}
"""
