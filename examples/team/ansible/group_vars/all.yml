ansible_user: deploy
