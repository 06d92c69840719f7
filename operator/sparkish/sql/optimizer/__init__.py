"""Rules that rewrite a logical plan into an equivalent, cheaper one."""
