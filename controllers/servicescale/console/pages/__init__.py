"""One module for each page. Each turns a `request` into the values of its template, and decides nothing itself."""
