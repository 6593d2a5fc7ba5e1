# A project's own conf/config.yaml takes the place of this one.
