"""Shows runs to people. It only reads them, and knows no workunit."""
