"""Human evaluation: blinded sheets out, the papers' tables back."""
