"""`servicescale ui`: a local, read-only web page over the user's kubeconfig.

`watches` keeps a connection to each cluster and fills its `caches`, and `health` says how far they can be trusted.
`server` passes each request through `access` to a module of `pages`, which asks the same functions as the commands do.
A slow answer, such as a plan, is computed in the `background`. `rendering` fills the page's template, with the `links`
to other pages and the commands to copy. In the browser, `static/console.js` asks for the page again and again, and
changes what differs.
"""
