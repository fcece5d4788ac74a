"""The engine. It knows nothing of drawing or of Streamlit."""
