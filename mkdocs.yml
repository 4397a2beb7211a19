site_name: Bottomline

theme:
  name: readthedocs
  highlightjs: false # It would be loaded from a CDN, and the site makes no outside request.
