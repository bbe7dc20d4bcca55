# Slim images leave manual pages out, and LAM's packages fail to install without theirs.
echo 'path-include /usr/share/man/man?/*lam*' > /etc/dpkg/dpkg.cfg.d/zz-lam
