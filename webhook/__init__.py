"""The admission webhook: gates owner pods and validates Berth's two kinds."""
