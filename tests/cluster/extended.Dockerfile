# The image as docs/deploy.md has a user extend it.
FROM tensorduct
USER root
RUN pip install humanize==4.12.3
USER 1000:1000
