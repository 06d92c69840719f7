"""DataFrames and SQL. Only programs that use them import this package, which needs the `sql` extra.

Importing it installs the hooks into PySpark, so that they are in place in the driver and in workers alike.
"""

from sparkish.api.delta_alias import install_delta_alias
from sparkish.sql.client.hooks import install_hooks

install_hooks()
install_delta_alias()
