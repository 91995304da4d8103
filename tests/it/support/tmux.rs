//! A person at a real terminal, which tmux provides.

use std::time::{Duration, Instant};

use super::Sandbox;

pub struct Tmux<'a>(&'a Sandbox);

impl<'a> Tmux<'a> {
    /// An interactive shell in the project folder. It tells of each command's end with `[exit N]`.
    pub fn open(sandbox: &'a Sandbox) -> Self {
        let tmux = Self(sandbox);
        tmux.control("-f /dev/null new-session -d -x 200 -y 200 env 'PS1=[exit $?] ' bash --norc");
        tmux.wait_for("[exit 0]");
        tmux
    }

    fn control(&self, arguments: &str) -> String {
        self.0.run(&format!("tmux -S ../tmux {arguments}")).ok().out
    }

    /// Runs a command on a cleared screen.
    pub fn run(&self, command: &str) {
        self.type_line(&format!("clear; {command}"));
        self.wait_until("a cleared screen", |screen| !screen.contains("clear; "));
    }

    pub fn type_line(&self, line: &str) {
        self.control(&format!("send-keys -l {}", shlex::try_quote(line).unwrap()));
        self.press("Enter");
    }

    /// A key as tmux names it, such as `C-c`.
    pub fn press(&self, key: &str) {
        self.control(&format!("send-keys {key}"));
    }

    /// Returns the screen once it shows the text.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        self.wait_until(text, |screen| screen.contains(text))
    }

    #[track_caller]
    fn wait_until(&self, what: &str, is_there: impl Fn(&str) -> bool) -> String {
        let started = Instant::now();
        loop {
            let screen = self.control("capture-pane -p -J");
            if is_there(&screen) {
                return screen;
            }
            assert!(
                started.elapsed() < Duration::from_secs(120),
                "`{what}` never showed:\n{}",
                screen.trim_end()
            );
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Drop for Tmux<'_> {
    fn drop(&mut self) {
        self.0.run("tmux -S ../tmux kill-server");
    }
}
