"""Keep the script's writes from the user's files: calls.py wraps the calls, and policy.py decides."""
