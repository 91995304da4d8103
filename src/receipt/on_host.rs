//! Reads and writes a receipt on its host.
//!
//! The login shell may be any, so each script is one line for `sh`, with no character that another shell would
//! read inside single quotes.

use std::sync::Arc;
use std::time::Duration;

use tfleet_base::error::Result;
use tfleet_base::files::Record;
use tfleet_base::{bail, limits};
use tfleet_model::fleet::Host;
use tfleet_process::Finished;
use tfleet_tools::ssh::SSH_FAILED;
use tfleet_tools::tool::StepContext;

use super::format::Receipt;

const FOLDER: &str = "$HOME/.tfleet/receipts";
/// A login script may print anything before and after the answer.
const START: &str = "tfleet-receipt:";
const END: &str = ":tfleet-end";
const NOT_WRITTEN: i32 = 3;
const TAKEN_BY_ANOTHER: i32 = 4;

/// What a host says of its receipt.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Answer {
    /// The text of its `/etc/machine-id`.
    pub system: Option<String>,
    /// That of the login, where its receipts are.
    pub home: String,
    pub found: Found,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Found {
    /// It has no SSH, no POSIX shell or no writable home. A receipt that cannot be withdrawn proves nothing.
    #[default]
    NoPlace,
    Nothing,
    Receipt(Arc<Receipt>),
    Unreadable,
}

/// `name` and every run's token are hexadecimal.
fn script(name: &str, body: &str) -> String {
    format!(r#"sh -c 'd="{FOLDER}"; f="$d/{name}.json"; {body}'"#)
}

/// It changes nothing on the host.
pub fn question(name: &str) -> String {
    let nearest = r#"p=$d; [ -e "$p" ] || p="$HOME/.tfleet"; [ -e "$p" ] || p=$HOME"#;
    let kind = r#"k=closed; if [ -d "$p" ] && [ -w "$p" ]; then k=absent; if [ -e "$f" ]; then k=found; fi; fi"#;
    let most = limits::RECEIPT_BYTES;
    let answer = format!(
        r#"printf %s "{START}$k:$(dd if=/etc/machine-id bs=64 count=1):$HOME:"; dd if="$f" bs={most} count=1; echo {END}"#
    );
    script(name, &format!("exec 2>/dev/null; {nearest}; {kind}; {answer}"))
}

pub fn parse(output: &str) -> Answer {
    let Some((_, answer)) = output.split_once(START) else {
        return Answer::default();
    };
    let answer = answer.rsplit_once(END).map_or(answer, |(inside, _)| inside);
    let mut fields = answer.splitn(4, ':');
    let (kind, system, home, text) = (fields.next(), fields.next(), fields.next(), fields.next());
    Answer {
        system: system.filter(|id| !id.is_empty()).map(str::to_owned),
        home: home.unwrap_or_default().to_owned(),
        found: match kind {
            Some("closed") => Found::NoPlace,
            Some("absent") => Found::Nothing,
            _ => Receipt::parse(text.unwrap_or_default()).map_or(Found::Unreadable, |it| Found::Receipt(it.into())),
        },
    }
}

pub enum Written {
    Stored,
    /// The host now has no receipt at all, for this reason.
    Removed(String),
    /// Another run has written one since ours did, and that is left as it is.
    TakenByAnother,
}

pub struct Delivery<'a> {
    pub host: &'a Host,
    pub name: String,
    pub receipt: Receipt,
    pub run: &'a str,
    /// Whether the host must still have the mark that this run left.
    pub follows_own_mark: bool,
    pub timeout: Duration,
}

impl Delivery<'_> {
    /// After an error the host may still have its old receipt.
    pub fn write(&self, context: &StepContext) -> Result<Written> {
        let mut finished = self.send(context)?;
        // A step may have restarted sshd under the shared connection.
        if finished.code() == Some(SSH_FAILED) {
            finished = self.send(&context.sharing(None))?;
        }
        match finished.code() {
            Some(0) => Ok(Written::Stored),
            Some(NOT_WRITTEN) => Ok(Written::Removed(
                finished.stderr.lines().next().unwrap_or_default().to_owned(),
            )),
            Some(TAKEN_BY_ANOTHER) => Ok(Written::TakenByAnother),
            _ => bail!("{}", context.connector().explain_failure(self.host, &finished)),
        }
    }

    fn send(&self, context: &StepContext) -> Result<Finished> {
        let text = serde_json::to_string(&self.receipt.versioned())? + "\n";
        let job = context.remote_job(self.host, &self.script())?;
        job.input(text).timeout(self.timeout).run()
    }

    fn script(&self) -> String {
        let run = self.run;
        let mut body = format!(r#"umask 077; t="$f.{run}"; "#);
        if self.follows_own_mark {
            body += &format!(r#"if [ -e "$f" ]; then grep -q {run} "$f" || exit {TAKEN_BY_ANOTHER}; fi; "#);
        }
        body += r#"mkdir -p "$d" && cat >"$t" && mv -f "$t" "$f" && exit 0; rm -f "$t" "$f"; "#;
        body += &format!(r#"[ -e "$f" ] || exit {NOT_WRITTEN}; exit 1"#);
        script(&self.name, &body)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use tfleet_base::clock::Moment;

    use super::*;
    use crate::receipt::format::{Attempt, AttemptStatus};

    #[test]
    fn a_host_without_a_shell_has_no_place_and_a_receipt_of_a_later_format_is_unreadable() {
        assert_eq!(parse("% Invalid input detected").found, Found::NoPlace);
        assert_eq!(parse("tfleet-receipt:absent:::tfleet-end\n").found, Found::Nothing);
        for text in ["", "{", r#"{"version": 2, "machine": {"parts": []}}"#] {
            assert_eq!(
                parse(&format!("{START}found::/:{text}{END}")).found,
                Found::Unreadable,
                "{text}"
            );
        }
    }

    proptest! {
        #![proptest_config(tfleet_base::testing::seeded())]

        #[test]
        fn a_receipt_is_read_back_whatever_the_login_prints(before in ".{0,40}", after in ".{0,40}", step in ".*") {
            let attempt = Attempt {
                time: Moment::now(),
                by: format!("{END}{START}"),
                run: "ab".to_owned(),
                notified: Vec::new(),
                progress: AttemptStatus::Failed { step },
            };
            let receipt = Receipt { attempt: Some(attempt), ..Receipt::default() };
            let text = serde_json::to_string(&receipt.versioned()).unwrap();
            let answer = parse(&format!("{before}{START}found:f00d:/root:{text}\n{END}\n{after}"));
            prop_assert_eq!(answer, Answer { system: Some("f00d".to_owned()), home: "/root".to_owned(), found: Found::Receipt(receipt.into()) });
        }
    }
}
