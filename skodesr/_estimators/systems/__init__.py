"""`MIORegressor`, and the steps that lie between it and the search.

A fit passes through `preparing`, `discovery` and `outcome`, in that order. The last of these has `listing` choose the
candidates to show, `drafts` put them into the user's units, and `finishing` fit them to all the data.

A fitted model follows measured runs in `following`, and is simulated in `forecast`.
"""
